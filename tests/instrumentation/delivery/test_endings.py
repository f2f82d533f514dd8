"""However a process ends, its records reach the ledger."""

import signal
import threading
import time

import pytest

from support.applications import reasons
from support.needs import eventually
from support.provider import standard_answer


def test_one_percent_sampling_keeps_one_percent_of_traces_and_all_of_the_spend(applications):
    printed, _ = applications.run("""
    import random
    from opentelemetry.sdk.trace import TracerProvider, sampling
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    provider, exporter = TracerProvider(sampling.ParentBasedTraceIdRatio(0.01)), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    taskcost.instrument(tracer_provider=provider)
    random.seed(1)
    for _ in range(1000):
        with taskcost.task(TASK):
            spend()
    assert taskcost.flush(120)
    print(len({span.context.trace_id for span in exporter.get_finished_spans()}))
    """)
    assert 3 <= int(printed) <= 20
    assert applications.task()["usd"] == 10


def test_records_are_sent_while_the_process_lives_without_a_flush(applications):
    applications.start("with taskcost.task(TASK): spend()\ninput()")
    applications.task_once(lambda task: task["usd"] == 0.01)
    eventually(lambda: not applications.files())


def test_each_forked_worker_delivers_its_own_records_and_not_its_parents(applications, gate):
    applications.run("""
    taskcost.instrument()
    with taskcost.task(TASK):
        spend(1)
        for number in range(4):
            if os.fork() == 0:
                spend()
                taskcost.outcome(TASK, "accepted", at=1e9 + number)
                sys.exit(not taskcost.flush(120))  # through the parent's scope
        assert [os.wait()[1] for _ in range(4)] == [0] * 4
    assert taskcost.flush(120)
    """)
    task = applications.task()
    assert (task["usd"], len(task["outcomes"]), reasons(task)) == (1.04, 4, [(1, "completed")])
    assert len(gate.spans()) == 11


@pytest.mark.parametrize(
    "ending", ["os._exit(0)", f"os.kill(os.getpid(), {signal.SIGTERM:d})", f"os.kill(os.getpid(), {signal.SIGKILL:d})"]
)
def test_a_process_that_records_nothing_sends_what_a_dead_one_left(applications, ending):
    applications.start(f"with taskcost.task(TASK):\n spend()\n {ending}").communicate()
    applications.start("taskcost.instrument(); input()")
    task = applications.task_once(lambda task: reasons(task) == [(1, "abandoned")])
    assert task["usd"] == 0.01
    eventually(lambda: not applications.files())


def test_a_forked_child_does_not_keep_its_dead_parents_records_locked(applications):
    parent = applications.start("""
    with taskcost.task(TASK):
        spend()
        if os.fork() == 0:
            print("forked", flush=True)
            time.sleep(300)
        input()
    """)
    parent.stdout.readline()
    parent.kill()
    applications.sweep()
    assert reasons(applications.task()) == [(1, "abandoned")]


def test_a_kill_in_the_middle_of_a_call_gives_an_estimated_call_and_an_abandoned_run(applications, provider):
    killed = threading.Event()
    provider.answer = lambda path, body: killed.wait(300) and standard_answer(path, body)
    process = applications.start(
        """
        import openai
        taskcost.instrument()
        client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="fake")
        with taskcost.task(TASK, type="refund"):
            spend()
            assert taskcost.flush(120)  # the run's start moves to a new file
            client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "word " * 4000}])
        """,
        provider.url,
    )
    eventually(lambda: provider.seen, 120)
    applications.sweep()
    assert applications.task()["calls"] == 0  # its owner is alive
    process.kill()
    process.wait()
    killed.set()
    applications.sweep()
    task = applications.task()
    assert (task["calls"], task["estimated_calls"], task["type"], reasons(task)) == (1, 1, "refund", [(1, "abandoned")])
    assert 0.015 < task["usd"] < 0.03


def test_what_is_unfinished_at_exit_is_sent_and_a_later_end_takes_its_place(applications):
    applications.run("""
    import atexit, contextlib, threading
    def work():
        with taskcost.task(TASK + "daemon"), taskcost.tool("slow", usd=1):
            working.set()
            time.sleep(300)
    working = threading.Event()
    threading.Thread(target=work, daemon=True).start()
    working.wait()
    scopes = contextlib.ExitStack()
    scopes.enter_context(taskcost.task(TASK)), scopes.enter_context(taskcost.tool("late", usd=2))
    atexit.register(lambda: (taskcost.runtime.runtime.sender.close(), scopes.close()))
    """)
    applications.sweep()
    daemon, late = applications.task("daemon"), applications.task()
    assert (daemon["usd"], reasons(daemon)) == (1, [(1, "abandoned")])
    assert (late["usd"], reasons(late)) == (2, [(1, "completed")])


def test_exit_is_not_held_up_by_a_processor_that_never_finishes_its_reply(applications, gate):
    def trickle(request):
        while not gate.closing.wait(0.2):
            request.wfile.write(b"H")

    gate.answer = trickle
    process = applications.start("""
    with taskcost.task(TASK):
        spend()
    assert not taskcost.flush(0.2)
    import atexit
    started = time.monotonic()
    atexit._run_exitfuncs()
    print(time.monotonic() - started)
    """)
    started = time.monotonic()
    printed, _ = applications.finish(process)
    assert float(printed) < 2
    assert time.monotonic() - started < 25
    gate.answer = lambda request: None
    applications.sweep()
    assert applications.task()["usd"] == 0.01


def test_flush_waits_while_another_process_sends_what_a_dead_one_left(applications, gate):
    applications.start("with taskcost.task(TASK):\n spend()\n os._exit(0)").communicate()
    gate.answer = lambda request: gate.closing.wait(300) and None
    applications.start("taskcost.instrument(); input()")
    eventually(lambda: gate.seen, 120)
    assert applications.run("print(taskcost.flush(0.5))")[0] == "False"
    gate.closing.set()
    assert applications.sweep()[0] == "True"
    assert applications.task()["usd"] == 0.01
