"""Executors that are started for the driver: on this machine, on Kubernetes and on YARN."""

import json
import os
import re
import tarfile
import textwrap
import urllib.request
import uuid
from dataclasses import dataclass

import pytest
from clusters import wait_until
from conftest import ROOT, Server, Shell
from containers import IMAGE, Kubernetes, Yarn
from guides import follow
from services import free_ports
from terminal import Terminal

from firesteel.engine import binary

PRELUDE = """
    import os, signal, sys, time
    from pyspark import SparkFiles
    from pyspark.sql import SparkSession
    spark = SparkSession.builder.getOrCreate()
    sc = spark.sparkContext

    def until(condition):
        while not condition():
            time.sleep(0.05)

    def executors(tasks=2):
        "The processes of those that a job's tasks run on."
        return set(sc.parallelize(range(tasks), tasks).map(lambda _: os.getppid()).collect())

    def living(processes):
        return {process for process in processes if os.path.exists(f"/proc/{process}/cwd")}
"""

REPLACED = """
    until(lambda: len(executors()) == 2)
    first = executors()
    os.kill(victim := min(first), signal.SIGKILL)
    until(lambda: len(executors()) == 2)
    print(executors() & first == first - {victim}, spark.range(10**6).count())
    print(*sc.parallelize(["MOTTO", "FIRESTEEL_CLUSTER_SECRET"]).map(os.getenv).collect())
"""
MOTTO = "$(HOME)`id`$$\"'"

ELASTIC = """
    from pathlib import Path
    notes = Path("notes").absolute()
    notes.mkdir()
    def meet(_):
        "Ends only once three executors run tasks."
        (notes / str(os.getppid())).touch()
        until(lambda: len(os.listdir(notes)) >= 3)
        return os.getppid()
    started = set(sc.parallelize(range(3), 3).map(meet).collect())
    kept = sc.parallelize([0], 1).map(lambda _: (os.getppid(), os.urandom(8))).cache()
    holder, luck = kept.collect()[0]
    until(lambda: living(started) <= {holder})
    print(len(started), kept.collect() == [(holder, luck)])
    kept.unpersist()
    until(lambda: not living([holder]))
    print(len(executors(1) - started))
"""
ELASTIC_FLAGS = [
    f"--conf=spark.dynamicAllocation.{setting}"
    for setting in ("enabled=true", "maxExecutors=3", "schedulerBacklogTimeout=100ms", "executorIdleTimeout=1s")
]

DRIVEN = """
    import library
    total = sc.parallelize(range(10), 2).map(lambda x: library.twice(x) + os.path.getsize(SparkFiles.get("data"))).sum()
    print(sys.argv[1:], total, os.path.getsize("big.bin"), spark.conf.get("my.password"), os.environ["GREETING"])
"""


def script(source):
    return textwrap.dedent(PRELUDE) + textwrap.dedent(source)


def submit_driven(shell, flags, **environment):
    shell.write("library.py", "def twice(x): return 2 * x")
    (shell.folder / "big.bin").write_bytes(os.urandom(1 << 20))
    files = ["--py-files=library.py", "--files=big.bin#data", "--conf=my.password=hunter2", "--num-executors=1"]
    program = [shell.write("job.py", script(DRIVEN)), "two words", MOTTO]
    shell.run("firesteel", "submit", *flags, "--deploy-mode=cluster", *files, *program, **environment)
    return f"{program[1:]} {90 + (10 << 20)} {1 << 20} hunter2 hello\n"


def test_allocation_follows_the_backlog_and_spares_cached_blocks(shell):
    output = shell.submit(script(ELASTIC), "--master=local-cluster[1,1,512]", *ELASTIC_FLAGS)
    assert output.split() == ["3", "True", "1"]


def test_what_cannot_run_is_refused(shell):
    def refusal(*flags):
        nowhere = dict.fromkeys(["HADOOP_CONF_DIR", "YARN_CONF_DIR", "KUBECONFIG"], str(shell.folder / "none"))
        return shell.submit(script(""), *flags, expect=1, **nowhere)

    assert "Use Kubernetes" in refusal("--master=mesos://127.0.0.1:1")
    assert "HADOOP_CONF_DIR" in refusal("--master=yarn", "--deploy-mode=cluster")
    assert "kubeconfig" in refusal("--master=k8s://127.0.0.1:1", "--deploy-mode=cluster")
    assert "It is for k8s:// and yarn" in refusal("--deploy-mode=cluster")
    assert "from 0 to 0 executors" in refusal("--master=yarn", "--num-executors=0")


@pytest.fixture(scope="module")
def kubernetes():
    with Kubernetes() as cluster:
        yield cluster


@dataclass
class Namespace:
    cluster: Kubernetes
    shell: Shell
    name: str

    def __post_init__(self):
        self.cluster.call("POST", "namespaces", {"metadata": {"name": self.name}})
        self.environment = {"KUBECONFIG": self.cluster.kubeconfig(self.name)}
        self.flags = [f"--master=k8s://{self.cluster.url}", f"--conf=spark.kubernetes.container.image={IMAGE}"]

    def grant_account(self):

        manifest = ROOT / "packaging/kubernetes/account.yaml"
        self.shell.run(
            self.cluster.kubectl, "apply", "-f", manifest, HOME=str(self.shell.temporary), **self.environment
        )
        self.flags.append("--conf=spark.kubernetes.authenticate.driver.serviceAccountName=firesteel")

    def submit(self, source, *flags, **options):
        return self.shell.submit(script(source), *self.flags, *flags, **self.environment, **options)

    def ran(self, role):
        labelled = ((it, it[0]["metadata"]) for it in list(self.cluster.pods.values()))
        return [it for it, its in labelled if (its["namespace"], its["labels"].get("spark-role")) == (self.name, role)]

    def left(self, kind):
        return self.cluster.call("GET", f"namespaces/{self.name}/{kind}")["items"]


@pytest.fixture
def namespace(kubernetes, shell):
    return Namespace(kubernetes, shell, f"n{uuid.uuid4().hex}")


def test_pods_are_made_as_told_and_replaced_and_removed(namespace, shell):
    template = "spec: {tolerations: [{key: batch, operator: Exists}], containers: [{name: main, stdin: true}]}"
    told = {
        "executor.podTemplateFile": shell.write("pod.yaml", template),
        "executor.label.team": "data",
        "executor.request.cores": "500m",
        "node.selector.example.com/disk": "ssd",
        "executor.volumes.emptyDir.spark-local-dir-1.mount.path": "/spill",
        "executor.volumes.emptyDir.spark-local-dir-1.options.sizeLimit": "1Gi",
    }
    flags = [f"--conf=spark.kubernetes.{key}={value}" for key, value in told.items()]
    output = namespace.submit(REPLACED, *flags, "--executor-memory=2g", f"--conf=spark.executorEnv.MOTTO={MOTTO}")
    *results, secret = output.split()
    assert results == ["True", "1000000", MOTTO]
    pods = [pod for pod, _ in namespace.ran("executor")]
    assert len(pods) == 3 and secret not in json.dumps(pods)
    spec, (container,) = pods[0]["spec"], pods[0]["spec"]["containers"]
    assert (pods[0]["metadata"]["labels"]["team"], spec["nodeSelector"]) == ("data", {"example.com/disk": "ssd"})
    assert (spec["tolerations"][0]["key"], container["name"], container["stdin"]) == ("batch", "main", True)
    assert container["resources"] == {"requests": {"cpu": "500m", "memory": "2867Mi"}, "limits": {"memory": "2867Mi"}}
    assert {"name": "TMPDIR", "value": "/spill"} in container["env"]
    wait_until(lambda: not namespace.left("pods") + namespace.left("secrets"))


def test_pods_come_and_go_with_the_work(namespace):
    assert namespace.submit(ELASTIC, *ELASTIC_FLAGS).split() == ["3", "True", "1"]


def test_pods_that_cannot_start_fail_the_query(namespace, shell):
    def failure(*flags):
        command = ["firesteel", "sql", *namespace.flags, *flags, "-e", "SELECT count(*) FROM range(1000000)"]
        return shell.run(*command, expect=1, **namespace.environment)

    no_image = failure("--conf=spark.kubernetes.container.image=missing", "--conf=spark.executor.maxNumFailures=1")
    assert "EXECUTORS_FAILED_TO_START" in no_image and "ImagePullBackOff" in no_image
    assert "Unauthorized" in failure("--conf=spark.kubernetes.authenticate.oauthToken=wrong")
    assert "Invalid value" in failure("--conf=spark.kubernetes.executor.label.team=no spaces")
    wait_until(lambda: not namespace.left("pods") + namespace.left("secrets"))


def test_a_driver_runs_in_a_pod(namespace, shell):
    namespace.grant_account()
    uploads = shell.temporary / "uploads"
    flags = [f"--conf=spark.kubernetes.{it}" for it in (f"file.upload.path={uploads}", "driverEnv.GREETING=hello")]
    expected = submit_driven(shell, namespace.flags + flags, **namespace.environment)
    ((driver, process),), ((executor, _),) = namespace.ran("driver"), namespace.ran("executor")
    assert expected in process.log.read_text()
    assert "hunter2" not in json.dumps(driver) and not list(uploads.iterdir())
    for owned in (executor, *namespace.left("secrets")):
        assert owned["metadata"]["ownerReferences"][0]["uid"] == driver["metadata"]["uid"]
    failing = [*namespace.flags, "--deploy-mode=cluster"]
    failure = shell.submit("raise SystemExit('no input')", *failing, expect=1, **namespace.environment)
    assert "DRIVER_FAILED" in failure and "exit code 1" in failure and "no input" in failure
    no_image = ["--conf=spark.kubernetes.container.image=missing", "--conf=spark.kubernetes.driver.pod.name=stuck"]
    assert "ImagePullBackOff" in shell.submit("", *failing, *no_image, expect=1, **namespace.environment)
    wait_until(lambda: not namespace.cluster.call("GET", f"namespaces/{namespace.name}/pods/stuck"))
    assert "file.upload.path" in shell.submit("", *failing, "--files=big.bin", expect=1, **namespace.environment)


def test_the_guide_to_kubernetes(namespace, shell):
    cluster = namespace.cluster
    follow("kubernetes.md", shell, cluster.kubectl, IMAGE=IMAGE, **namespace.environment)
    # What the deployment's controller would do, on free ports.
    pod = cluster.call("GET", f"/apis/apps/v1/namespaces/{namespace.name}/deployments/firesteel")["spec"]["template"]
    pod["metadata"]["name"], (container,), (port,) = namespace.name, pod["spec"]["containers"], free_ports(1)
    container["args"] = [*(word.replace("15002", "0") for word in container["args"]), f"--conf=spark.ui.port={port}"]
    cluster.call("POST", f"namespaces/{namespace.name}/pods", pod)
    wait_until(lambda: namespace.ran(None) and "web UI" in namespace.ran(None)[0][1].log.read_text())
    ((_, process),), token = namespace.ran(None), cluster.secret(namespace.name, "firesteel")["token"]
    for probe in ("readinessProbe", "livenessProbe"):
        urllib.request.urlopen(f"http://127.0.0.1:{port}{container[probe]['httpGet']['path']}").close()
    spark = Server(process, re.search(r"sc://\S+", process.log.read_text())[0] + f"/;token={token}").connect()
    assert spark.range(10**6).count() == 10**6
    spark.client.close()
    cluster.call("DELETE", f"namespaces/{namespace.name}/pods/{namespace.name}")
    assert process.wait() == 0
    wait_until(lambda: [pod["metadata"]["labels"].get("spark-role") for pod in namespace.left("pods")] == ["driver"])


@pytest.fixture
def yarn(tmp_path_factory):
    with Yarn(tmp_path_factory.mktemp("y")) as yarn:
        yield yarn
        assert not yarn.services and not list(yarn.staging.glob("tester/.sparkStaging/*"))


def test_yarn_replaces_containers_and_never_sees_the_secret(yarn, shell):
    source = REPLACED + f"\n    print(oct(os.stat(*__import__('glob').glob('{yarn.staging}/*/.*/*')).st_mode)[-3:])"
    flags = ["--master=yarn", "--queue=reports", "--name=7 Sales & más", f"--conf=spark.executorEnv.MOTTO={MOTTO}"]
    *results, secret, mode = shell.submit(script(source), *flags, **yarn.environment).split()
    assert (results, mode) == (["True", "1000000", MOTTO], "700")
    (service,) = yarn.history
    assert secret not in json.dumps(service.spec) and service.spec["name"].startswith("sales-m-s-")
    assert (service.spec["queue"], service.component["resource"]) == ("reports", {"cpus": 1, "memory": "1408"})


def test_containers_come_and_go_with_the_work(yarn, shell):
    output = shell.submit(script(ELASTIC), "--master=yarn", *ELASTIC_FLAGS, **yarn.environment)
    assert output.split() == ["3", "True", "1"]


def test_yarns_refusals_and_failures_are_told(yarn, shell):
    def failure(*flags):
        command = ["firesteel", "sql", "--master=yarn", *flags, "-e", "SELECT count(*) FROM range(1000000)"]
        return shell.run(*command, expect=1, **yarn.environment)

    assert "unknown queue: nowhere" in failure("--queue=nowhere")
    assert "cannot run a program" in failure("--conf=spark.firesteel.program=two words")
    missing = failure("--conf=spark.firesteel.program=missing", "--conf=spark.executor.maxNumFailures=1")
    assert "EXECUTORS_FAILED_TO_START" in missing and "yarn logs -applicationId application_1_0000" in missing


@pytest.mark.parametrize("resources", ["resources", "."])
def test_a_shell_on_yarn_brings_its_own_installation(yarn, shell, resources):
    yarn.resources = resources
    (yarn.node.folder / "bin/firesteel").unlink()
    launcher = shell.folder / shell.write("launcher", f'#!/bin/sh\nexec {binary()} "$@"')
    launcher.chmod(0o755)
    with tarfile.open(shell.folder / "environment.tar", "w") as archive:
        archive.add(launcher, "bin/firesteel")
    flags = ["--master=yarn", "--num-executors=1", "--conf=spark.firesteel.yarn.archive=environment.tar"]
    with Terminal(shell, "sql", *flags, **yarn.environment) as terminal:
        terminal.expect("sql> ")
        assert "|1000000 |" in terminal.sql("SELECT count(*) FROM range(1000000);")


def test_a_driver_runs_on_yarn(yarn, shell):
    flags = ["--master=yarn", "--conf=spark.yarn.appMasterEnv.GREETING=hello"]
    expected = submit_driven(shell, flags, **yarn.environment)
    driver, _ = yarn.history
    assert expected in driver.processes[0].log.read_text() and "hunter2" not in json.dumps(driver.spec)
    failure = shell.submit("raise SystemExit(3)", *flags, "--deploy-mode=cluster", expect=1, **yarn.environment)
    assert "DRIVER_FAILED" in failure and "yarn logs" in failure


def test_the_guide_to_yarn(yarn, shell):
    follow("yarn.md", shell, **yarn.environment)
