"""`firesteel server`, through the stock client over gRPC."""

import sys
import threading
import time
import uuid

import grpc
import psutil
import pyarrow
import pytest
from pyspark.errors import AnalysisException, ParseException, PySparkException
from pyspark.sql.connect import proto

ENDLESS = "SELECT max(id % 7) FROM range(1000000000000000)"


def eventually(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_idle(server):
    family = [root := psutil.Process(server.process.pid), *root.children()]
    return all(process.cpu_percent(0.2) < 10 for process in family)


def test_a_token_is_needed(server):
    with grpc.insecure_channel(server.address) as channel:
        for headers in ([], [("authorization", "Bearer wrong")]):
            with pytest.raises(grpc.RpcError) as raised:
                proto.SparkConnectServiceStub(channel).Config(proto.ConfigRequest(), metadata=headers)
            assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert server.connect().range(3).count() == 3


def test_no_auth_is_for_loopback_only(shell):
    assert "loopback" in shell.run("firesteel", "server", "--no-auth", "--host", "0.0.0.0", expect=1)


def test_sessions_are_isolated_and_can_be_cloned_and_released(server):
    one, other = server.connect(), server.connect()
    one.sql("CREATE TEMP VIEW v AS SELECT 1")
    one.conf.set("mine", "1")
    assert (other.catalog.tableExists("v"), other.conf.get("mine", None)) == (False, None)
    clone = one.cloneSession()
    one.client.release_session()
    assert (clone.table("v").count(), clone.conf.get("mine")) == (1, "1")
    with pytest.raises(PySparkException, match="SESSION_CHANGED"):
        one.range(1).collect()


def test_bad_input_gets_a_clear_error_and_the_server_lives(server):
    spark = server.connect()
    with pytest.raises(ParseException, match=r"^\[PARSE_SYNTAX_ERROR\]") as raised:
        spark.sql("SELECT 1 = = 2")
    assert raised.value.getQueryContext()[0].startIndex() == 11
    with pytest.raises(AnalysisException, match=r"^\[UNRESOLVED_COLUMN.*x{3000}"):
        spark.range(1).select("x" * 3000).collect()
    with pytest.raises(AnalysisException, match=r"^\[PATH_NOT_FOUND\]"):
        spark.read.csv("/no/such/file").collect()
    with pytest.raises(ParseException, match="nested more than"):
        spark.sql("SELECT " + "(" * 10_000 + "1" + ")" * 10_000)
    assert spark.range(3).count() == 3


def test_a_plan_ten_thousand_deep_is_refused_before_it_is_decoded(server):
    def field(number, body):
        size, length = len(body), b""
        while size > 127:
            size, length = size >> 7, length + bytes([size & 127 | 128])
        return bytes([number << 3 | 2]) + length + bytes([size]) + body

    expression = b""
    for _ in range(10_000):
        expression = field(3, field(1, b"abs") + field(2, expression))
    request = field(1, str(uuid.uuid4()).encode()) + field(3, field(1, field(3, field(3, expression))))
    spark = server.connect()
    with pytest.raises(grpc.RpcError, match="nested more than"):
        next(spark.client._channel.unary_stream("/spark.connect.SparkConnectService/ExecutePlan")(request))
    assert spark.range(3).count() == 3


def test_three_hundred_steps_in_one_request(server):
    frame = server.connect().range(1)
    for step in range(300):
        frame = frame.selectExpr(f"id + {step} AS id")
    assert frame.first()[0] == sum(range(300))


def test_results_stream(server):
    rows = server.connect().range(10**15).toLocalIterator()
    assert [next(rows).id for _ in range(3)] == [0, 1, 2]
    eventually(lambda: is_idle(server))
    assert psutil.Process(server.process.pid).memory_info().rss < 500e6


def test_reattaching_loses_and_repeats_nothing(server):
    spark = server.connect()
    client, request = spark.client, spark.client._execute_plan_request_with_metadata()
    request.plan.CopyFrom(spark.range(3_000_000)._plan.to_proto(client))
    request.request_options.add().reattach_options.reattachable = True
    first_call = client._stub.ExecutePlan(request)
    responses = [next(first_call), next(first_call)]
    first_call.cancel()
    again = proto.ReattachExecuteRequest(
        session_id=request.session_id,
        user_context=request.user_context,
        operation_id=request.operation_id,
        last_response_id=responses[-1].response_id,
    )
    *responses, last = [*responses, *client._stub.ReattachExecute(again)]
    table = pyarrow.concat_tables(pyarrow.ipc.open_stream(it.arrow_batch.data).read_all() for it in responses)
    assert table["id"].to_pylist() == list(range(3_000_000))
    assert last.HasField("result_complete")


def test_an_interrupt_stops_a_tagged_query(server):
    spark, interrupted = server.connect(), []

    def interrupt():
        eventually(lambda: not is_idle(server))
        interrupted.extend(spark.interruptTag("other") + spark.interruptTag("slow"))

    frame, thread = spark.sql(ENDLESS), threading.Thread(target=interrupt)
    spark.addTag("slow")
    thread.start()
    with pytest.raises(PySparkException, match="OPERATION_CANCELED"):
        frame.collect()
    thread.join()
    [status] = spark.client._get_operation_statuses(interrupted).operation_statuses
    assert status.state == status.OPERATION_STATE_CANCELLED
    eventually(lambda: is_idle(server))


def test_the_work_of_a_client_that_vanishes_is_released(server, shell):
    source = f"""
        from pyspark.sql import SparkSession
        spark = SparkSession.builder.remote({server.url!r}).getOrCreate()
        spark.conf.set("spark.connect.execute.manager.detachedTimeoutSeconds", 0)
        rows = spark.range(10**15).toLocalIterator()
        next(rows)
        print(flush=True)
        spark.sql({ENDLESS!r}).collect()
    """
    with shell.start(sys.executable, shell.write("client.py", source)) as client:
        client.stdout.readline()
        eventually(lambda: not is_idle(server))
        client.kill()
    eventually(lambda: is_idle(server))
    assert server.connect().range(3).count() == 3


def test_large_local_data_and_compressed_plans(server):
    spark = server.connect()
    spark.conf.set("spark.connect.session.planCompression.threshold", 100)
    assert spark.sql(f"SELECT length('{'x' * 10_000}')").first()[0] == 10_000
    spark.conf.set("spark.sql.session.localRelationCacheThreshold", 1000)
    frame = spark.createDataFrame([(n, str(n)) for n in range(50_000)], "n long, text string")
    assert frame.selectExpr("sum(n)", "max(text)").first() == (sum(range(50_000)), "9999")


def test_a_refused_builder_option_fails_the_next_query(server):
    spark = server.connect()
    spark.conf._set_all({"spark.sql.session.timeZone": "Mars/Olympus"}, silent=True)
    with pytest.raises(PySparkException, match="INVALID_CONF_VALUE"):
        spark.range(1).collect()
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    assert spark.range(1).count() == 1


def test_a_closed_session_frees_its_cache_but_for_what_others_can_name(server):
    leaving, staying = server.connect(), server.connect()
    for rows in (11, 12, 13):
        leaving.range(rows).cache().count()
    leaving.range(12).createGlobalTempView("shown")
    staying.range(13).cache()
    assert staying.range(11).storageLevel.useMemory
    leaving.client.release_session()
    assert [staying.range(rows).storageLevel.useMemory for rows in (11, 12, 13)] == [False, True, True]
