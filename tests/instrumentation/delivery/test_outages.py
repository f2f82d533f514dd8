"""Trouble at the processor loses nothing but the records that it refuses, and flush() says so."""

import itertools

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from support.needs import eventually

ONE_TASK = """
with taskcost.task(TASK):
    for usd in (1, 2, 4):
        with taskcost.tool(f"costs {usd}", usd=usd):
            pass
print(taskcost.flush(float(sys.argv[1])))
"""


def test_records_wait_for_a_processor_that_is_down(applications):
    applications.processor.stop()
    try:
        process = applications.start("""
        with taskcost.task(TASK):
            for _ in range(50):
                spend()
                taskcost.flush(0.01)
        print(taskcost.flush(0.2), flush=True)
        input()
        """)
        assert process.stdout.readline() == "False\n"
        assert len(applications.files()) <= 3
        applications.run("with taskcost.task(TASK): spend(1)")
    finally:
        applications.processor.start()
    applications.task_once(lambda task: task["usd"] == 1.5)
    process.stdin.write("\n")
    assert applications.finish(process)[1].count("cannot deliver") == 1


@pytest.mark.parametrize(
    "answer",
    [
        (400, {}, b""),
        (401, {}, b""),
        (404, {}, b""),
        (429, {}, b""),
        (500, {}, b""),
        (200, {"Content-Type": "text/html"}, b"<p>"),
    ],
    ids=lambda answer: str(answer[0]),
)
def test_an_answer_that_is_not_about_the_records_loses_none(applications, gate, answer):
    gate.answer = lambda request: answer
    printed, logged = applications.run(ONE_TASK + "print(taskcost.runtime.runtime.sender.lost)", "0.2")
    assert printed.split() == ["False", "0"]
    assert (logged.count("\n"), "TASKCOST_TOKEN" in logged) in [(1, answer[0] == 401), (0, False)]
    gate.answer = lambda request: None
    assert applications.sweep() == ("True", "")
    assert applications.task()["usd"] == 7


def test_flush_tries_again_until_its_time_is_up(applications, gate):
    tries = itertools.count()
    gate.answer = lambda request: (503, {}, b"") if next(tries) < 3 else None
    assert applications.run(ONE_TASK, "120")[0] == "True"


def test_a_record_that_draws_a_400_is_lost_alone(applications, gate):
    gate.answer = lambda request: (400, {}, b"") if b"costs 2" in request.body else None
    printed, logged = applications.run(ONE_TASK, "120")
    assert (printed, logged.count("have been lost"), applications.files()) == ("False", 1, [])
    assert applications.task()["usd"] == 5


def test_a_request_that_is_too_large_is_split(applications, gate):
    gate.answer = lambda request: (413, {}, b"") if len(request.body) > 1200 else None
    assert applications.run(ONE_TASK, "120") == ("True", "")
    assert applications.task()["usd"] == 7


def test_flush_is_false_for_good_after_the_processor_rejects_part_of_a_request(applications):
    printed, logged = applications.run("""
    from taskcost.context.scopes import MarkedScope
    with taskcost.task(TASK):
        for _ in range(2):
            with MarkedScope({"gen_ai.usage.input_tokens": -1}):
                spend(1), spend(1)
            print(taskcost.flush(120))
        spend()
    print(taskcost.flush(120))
    """)
    assert printed.split() == ["False"] * 3
    assert (logged.count("have been lost"), "input_tokens" in logged, "lost 4 records" in logged) == (1, True, True)
    assert applications.task()["usd"] == 0.01


def test_flush_is_false_where_it_was_another_process_that_had_our_records_rejected(applications, gate):
    rejection = ExportTraceServiceResponse(partial_success={"rejected_spans": 1}).SerializeToString()
    gate.answer = lambda request: (200, {}, rejection) if request.headers["Authorization"] else (503, {}, b"")
    owner = applications.start("spend(); taskcost.flush(0.1); input(); print(taskcost.flush(120))")
    eventually(lambda: gate.seen, 120)
    applications.sweep(TASKCOST_TOKEN="other")
    owner.stdin.write("\n")
    assert applications.finish(owner)[0] == "False"


def test_a_burst_of_100000_during_an_outage_is_sent_in_few_requests_and_little_memory(applications, gate):
    peak = "import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)\n"
    burst = "with taskcost.task(TASK):\n for _ in range(100_000): spend(0.001)\n"
    gate.answer = lambda request: (503, {}, b"")
    before, after = applications.run(f"spend()\n{peak}{burst}{peak}")[0].split()
    assert int(after) - int(before) < 40
    gate.answer, gate.seen = lambda request: None, []
    before, flushed, after = applications.run(f"{peak}print(taskcost.flush(280))\n{peak}")[0].split()
    assert (flushed, applications.files()) == ("True", [])
    assert int(after) - int(before) < 40
    assert len(gate.seen) < 60
    assert applications.task()["usd"] == 100
