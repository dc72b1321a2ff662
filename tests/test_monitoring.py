"""The web UI in a real browser, the REST API, metrics, event logs and progress."""

import http.client
import json
import os
import pty
import subprocess
import threading
import urllib.parse

import pytest
from conftest import PLAIN_ENVIRONMENT
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait
from services import debian

from firesteel.engine import binary

ENDLESS = "SELECT max(id % 7) FROM range(1000000000000000)"
MARKUP = "<img src=x onerror=\"document.title='broken'\">"

# It says where its UI is, and then runs each line of its input as Python.
DRIVEN = """
    import sys, threading, time
    from pyspark.sql import SparkSession, functions as F
    spark = SparkSession.builder.appName("nightly").getOrCreate()
    sc = spark.sparkContext
    def run(name, frame):
        sc.setJobDescription(name)
        frame.write.format("noop").mode("overwrite").save()
    print(sc.uiWebUrl, flush=True)
    for line in sys.stdin:
        exec(line)
        print("done", flush=True)
"""


class Site:
    def __init__(self, url):
        self.url, self.parts = url, urllib.parse.urlsplit(url)
        self.token = urllib.parse.parse_qs(self.parts.query)["token"][0]

    def ask(self, path, method="GET", **headers):
        connection = http.client.HTTPConnection(self.parts.netloc, timeout=60)
        try:
            connection.request(method, path, headers={"Authorization": f"Bearer {self.token}", **headers})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def rest(self, resource):
        (application,) = json.loads(self.ask("/api/v1/applications")[1])
        return json.loads(self.ask(f"/api/v1/applications/{application['id']}/{resource}")[1])


class Program(Site):
    def __init__(self, shell, *flags):
        command = [binary(), "submit", "--conf", "spark.ui.port=0", *flags, shell.write("driven.py", DRIVEN)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=shell.folder, env=PLAIN_ENVIRONMENT, text=True, **pipes)
        super().__init__(self.process.stdout.readline().strip())

    def do(self, *lines):
        for line in lines:
            print(line, file=self.process.stdin, flush=True)
            assert self.process.stdout.readline() == "done\n"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=60)


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def until(self, found):
        patience = WebDriverWait(self.driver, 60, 0.1, ignored_exceptions=[StaleElementReferenceException])
        return patience.until(lambda _: found())

    def shows(self, text):
        self.until(lambda: text in self.text("main"))

    def text(self, selector):
        return self.driver.execute_script("return document.querySelector(arguments[0])?.textContent ?? ''", selector)

    def click(self, path):
        self.until(lambda: [it.click() for it in self.driver.find_elements(By.XPATH, path)[:1]])


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    service = webdriver.ChromeService(str(debian("/usr/bin/chromedriver", "chromium", "chromium-driver")))
    options.binary_location = "/usr/bin/chromium"
    flags = [
        "headless",
        "disable-gpu",
        "disable-background-networking",
        "disable-component-update",
        "window-size=1400,760",
    ]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, service) as driver:
        yield Browser(driver)


def test_the_page_points_at_a_skewed_join_a_spill_and_a_slow_function(shell, browser):
    with Program(shell, "--master", "local[2]", "--driver-memory", "64m") as program:
        program.do(
            "keys = lambda rows, hot: spark.range(rows).select(F.expr(f'if(id % {hot} = 0, -1, id) k'), 'id')",
            "run('even', keys(400_000, 400_000).join(keys(400_000, 400_000), 'k'))",
            "run('visits by user', keys(400_000, 4).join(keys(200_000, 100), 'k'))",
            "run('ranking', spark.range(6_000_000).select('id', F.xxhash64('id').alias('h')).orderBy('h'))",
            "run('lookup', spark.range(8).select(F.udf(lambda x: time.sleep(0.1) or x, 'long')('id')))",
        )
        browser.driver.get(program.url)
        tagged = "//tr[.//span[text()='{}']]//a".format
        for kind, job, hottest in [
            ("Spill", "ranking", "Sort"),
            ("Slow function", "lookup", "Call"),
            ("Skew", "visits by user", "HashJoin"),
        ]:
            browser.click("//nav/a[text()='Jobs']")
            browser.until(lambda: browser.driver.find_elements(By.XPATH, "//tr[.//a[text()='even']][not(.//span)]"))
            browser.click(tagged(kind))
            browser.until(lambda job=job: job in browser.text("h1"))
            assert kind in browser.text("main")
            assert hottest in browser.text("g.hot")
        if picture := os.environ.get("FIRESTEEL_SCREENSHOT"):
            browser.driver.save_screenshot(picture)


def test_the_page_cancels_a_job_and_shows_text_as_text(shell, browser):
    with Program(
        shell, "--conf", "spark.hadoop.fs.s3a.secret.key=hunter2", "--conf", f"spark.note={MARKUP}"
    ) as program:
        program.do(
            "kept = spark.range(100_000).selectExpr('id', 'id % 7 AS weekday').cache(); kept.count(); kept.count()",
            "stream = spark.readStream.format('rate').load().writeStream.format('noop').queryName('ticks').start()",
            "while not stream.lastProgress: time.sleep(0.05)",
            "stream.stop()",
            "from concurrent.futures import ThreadPoolExecutor",
            f"endless = ThreadPoolExecutor().submit(run, {MARKUP!r}, spark.sql({ENDLESS!r}))",
        )
        browser.driver.get(program.url)
        browser.shows(MARKUP)
        browser.click("//button[text()='Cancel']")
        program.do("assert 'OPERATION_CANCELED' in str(endless.exception(60))")
        browser.shows("Cancelled")
        for view, text in [
            ("Storage", "id, weekday"),
            ("Executors", "driver"),
            ("Streams", "ticks"),
            ("Settings", MARKUP),
        ]:
            browser.click(f"//nav/a[text()='{view}']")
            browser.shows(text)
        assert "redacted" in browser.text("main") and "hunter2" not in browser.text("main")
        assert browser.driver.title == "Firesteel"


def test_strangers_are_kept_out(shell):
    with Program(shell) as program:
        assert program.parts.hostname == "127.0.0.1"
        for path in ["/", "/metrics", "/api/v1/applications", "/data/any"]:
            assert program.ask(path, Authorization="Bearer wrong")[0] == 401
            assert program.ask(path, Host="rebound.example")[0] == 403
            assert program.ask(path, Origin="http://other.example")[0] == 403
        assert program.ask(f"/metrics?token={program.token}", Authorization="")[0] == 200
        assert [program.ask(path, Authorization="") for path in ("/healthz", "/readyz")] == [(200, "ok")] * 2


@pytest.mark.parametrize("master", ["local[2]", "local-cluster[2,1,512]"])
def test_the_rest_api_and_metrics_tell_of_jobs_storage_and_executors(shell, master):
    with Program(shell, "--master", master) as program:
        program.do(
            "sc.setJobGroup('etl, nightly', 'first'); kept = spark.range(0, 300_000, 1, 4).cache()",
            "run('sums', kept.groupBy(F.expr('id % 10')).count()); run('again', kept)",
            "import contextlib",
            "with contextlib.suppress(Exception): run('bad', spark.range(3).selectExpr('1 div (id - 1)'))",
        )
        jobs = {job["name"]: job for job in program.rest("jobs")}
        assert [(jobs[name]["status"], jobs[name]["jobGroup"]) for name in ("sums", "bad")] == [
            ("SUCCEEDED", "etl, nightly"),
            ("FAILED", "etl, nightly"),
        ]
        assert jobs["sums"]["numCompletedTasks"] == jobs["sums"]["numTasks"] >= 4
        assert [job["name"] for job in program.rest("jobs?status=failed")] == ["bad"]
        assert program.rest(f"stages/{jobs['sums']['stageIds'][0]}")[0]["inputRecords"] == 300_000
        nodes = program.rest(f"sql/{jobs['again']['jobId']}")["nodes"]
        assert "cache" in nodes[0]["nodeName"] and nodes[0]["metrics"][0]["value"] == "300000"
        (kept,) = program.rest("storage/rdd")
        assert kept["numCachedPartitions"] == kept["numPartitions"] >= 4
        assert kept["storageLevel"] == "Disk Memory Deserialized 1x Replicated"
        processes = 3 if "cluster" in master else 1
        assert len(program.rest("executors")) == processes
        assert ["spark.app.name", "nightly"] in program.rest("environment")["sparkProperties"]
        metrics = program.ask("/metrics")[1]
        assert 'firesteel_jobs_total{outcome="failed"} 1\n' in metrics
        assert metrics.count("firesteel_executor_cached_bytes{") == processes


def test_the_history_is_bounded(shell):
    with Program(shell) as program:
        program.do("for _ in range(1100): spark.range(1).collect()")
        assert len(program.rest("jobs")) == 1000
        assert 'firesteel_jobs_total{outcome="succeeded"} 1100\n' in program.ask("/metrics")[1]


def history(shell, folder, *flags):
    with shell.start("firesteel", "history", "--port", "0", *flags, folder) as process:
        try:
            site = Site(process.stdout.readline().split()[-1])
            (application,) = json.loads(site.ask("/api/v1/applications")[1])
            return application["attempts"][0]["completed"], [(job["name"], job["status"]) for job in site.rest("jobs")]
        finally:
            process.kill()


def test_a_log_gives_the_same_views_even_if_it_is_cut_short(shell):
    flags = [
        "--conf",
        "spark.eventLog.enabled=true",
        "--conf",
        "spark.eventLog.dir=logs",
        "--conf",
        "a.password=hunter2",
    ]
    with Program(shell, *flags) as program:
        program.do("run('first', spark.range(10)); run('second', spark.range(10))")
    assert history(shell, "logs") == (True, [("second", "SUCCEEDED"), ("first", "SUCCEEDED")])
    (log,) = (shell.folder / "logs").iterdir()
    text = log.read_text()
    assert "hunter2" not in text
    log.write_text(text[: text.rindex("second")])
    (shell.folder / "logs" / "notes.txt").write_text("not a log")
    assert history(shell, "logs") == (False, [("second", "RUNNING"), ("first", "SUCCEEDED")])
    assert "PATH_NOT_FOUND" in shell.run("firesteel", "history", "absent", expect=1)


def test_a_log_of_the_first_format_opens(shell):
    folder = os.path.join(os.path.dirname(__file__), "data", "events-1")
    assert history(shell, folder) == (True, [("sums", "SUCCEEDED")])


def test_a_log_goes_to_another_store(shell, s3):
    flags = [word for key, value in s3.settings.items() for word in ("--conf", f"{key}={value}")]
    folder = s3.url()
    with Program(
        shell, *flags, "--conf", "spark.eventLog.enabled=true", "--conf", f"spark.eventLog.dir={folder}"
    ) as it:
        it.do("run('only', spark.range(10))")
    assert history(shell, folder, *flags) == (True, [("only", "SUCCEEDED")])


def test_explain_analyze_counts_each_operators_rows(spark):
    plan = spark.sql("EXPLAIN ANALYZE SELECT id % 7, count(*) FROM range(1000) WHERE id >= 100 GROUP BY 1").first().plan
    assert all(f"{name}: rows={rows}," in plan for name, rows in [("Range", 1000), ("Filter", 900)])
    assert "rows=7," in plan


@pytest.mark.parametrize("remote", [False, True])
def test_progress_reaches_a_handler(request, remote):
    spark = request.getfixturevalue("server").connect() if remote else request.getfixturevalue("spark")
    heard = []

    def handler(stages, inflight_tasks, operation_id, done):
        if stages and not heard:
            heard.extend(stages)
            threading.Thread(target=spark.interruptAll).start()

    spark.registerProgressHandler(handler)
    with pytest.raises(Exception, match="OPERATION_CANCELED"):
        spark.sql(ENDLESS).collect()
    assert heard[0].num_tasks > heard[0].num_completed_tasks
    assert spark.range(3).count() == 3


def test_a_bar_shows_on_a_terminal_and_logs_are_quiet_unless_asked(shell):
    ours, theirs = pty.openpty()
    command = [binary(), "sql", "-e", ENDLESS]
    with subprocess.Popen(command, stderr=theirs, env={**PLAIN_ENVIRONMENT, "TERM": "xterm"}) as process:
        os.close(theirs)
        try:
            drawn = b""
            while b"tasks" not in drawn:
                drawn += os.read(ours, 4096)
        finally:
            process.kill()
            os.close(ours)
    for level, lines in [({}, 0), ({"FIRESTEEL_LOG": "info"}, 1)]:
        errors = shell.start("firesteel", "sql", "--master", "local", "-e", "SELECT 1", **level).communicate()[1]
        assert errors.count("outcome=Succeeded") == len(errors.splitlines()) == lines
