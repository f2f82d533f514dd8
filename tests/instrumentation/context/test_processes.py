import pytest

from support.applications import reasons
from support.provider import GPT_USD

POOLS = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
trace.set_tracer_provider(TracerProvider())

def serve(inbox, done):
    for usd in iter(inbox.get, None):
        spend(usd)
        assert usd == 1 or not trace.get_current_span().get_span_context().is_valid
        done.put(None)

if __name__ == "__main__":
    taskcost.instrument()
    context = multiprocessing.get_context(sys.argv[1])
    inbox, done = context.Queue(), context.Queue()
    with taskcost.task(TASK + "a"):
        worker = context.Process(target=serve, args=(inbox, done))
        worker.start()
        inbox.put(1), done.get(timeout=120)
        pool, executor = context.Pool(1), ProcessPoolExecutor(1, context)
        pool.apply(spend, (2,)), executor.submit(spend, usd=4).result()
    with taskcost.task(TASK + "b"):
        pool.map(spend, [0.1, 0.1]), list(pool.imap(spend, [0.2])), list(executor.map(spend, [0.4]))
        inbox.put(100), done.get(timeout=120)
    pool.apply(spend, (200,)), executor.submit(spend, 400).result()
    worker.kill(), worker.join(), executor.shutdown()
    pool.terminate(), pool.join()
    print(taskcost.flush(120))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_children_and_pools_charge_each_item_to_its_own_task_and_later_work_to_none(applications, method):
    before = applications.processor.report()["total"]["unattributed_usd"]
    printed, logged = applications.run(POOLS, method)
    assert (printed, logged.count("\n"), "has outlived the task" in logged) == ("True", 1, True)
    first, second = applications.task("a"), applications.task("b")
    assert (first["usd"], second["usd"]) == (7, 0.8)
    assert first["trace_id"] != second["trace_id"]
    assert reasons(first) == reasons(second) == [(1, "completed")]
    assert applications.processor.report()["total"]["unattributed_usd"] - before == pytest.approx(700)


def test_a_spawned_child_is_metered_although_only_its_parent_called_instrument(applications, provider):
    source = """
    import multiprocessing

    def ask(url):
        import openai
        client = openai.OpenAI(base_url=url + "/v1", api_key="fake")
        client.chat.completions.create(model="gpt-4o-2024-08-06", messages=[])

    if __name__ == "__main__":
        taskcost.instrument()
        with taskcost.task(TASK):
            child = multiprocessing.get_context("spawn").Process(target=ask, args=sys.argv[1:])
            child.start(), child.join()
    """
    applications.run(source, provider.url)
    assert applications.task()["usd"] == GPT_USD


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_charges_each_item_to_its_own_task(applications, backend):
    source = """
    from joblib import Parallel, delayed

    def work(usd):
        spend(usd)
        taskcost.flush(120)

    taskcost.instrument()
    for suffix, usd in (("a", 1), ("b", 100)):
        with taskcost.task(TASK + suffix):
            Parallel(2, backend=sys.argv[1], batch_size=1)(delayed(work)(usd) for _ in range(9))
    """
    assert applications.run(source, backend)[1] == ""
    assert (applications.task("a")["usd"], applications.task("b")["usd"]) == (9, 900)


def test_the_label_that_is_set_last_holds_whichever_side_sets_it(applications):
    source = """
    from concurrent.futures import ProcessPoolExecutor

    def classify():
        taskcost.current().set(type="refund", tags={"team": "billing"})

    if __name__ == "__main__":
        taskcost.instrument()
        with taskcost.task(TASK + "child", type="untriaged", tags={"team": "none"}), ProcessPoolExecutor(1) as pool:
            pool.submit(classify).result()
            spend()
        with taskcost.task(TASK + "parent", type="untriaged"):
            carrier = taskcost.inject()
            classify()
        with taskcost.resume(carrier):
            spend()
        with taskcost.task(TASK + "after", type="untriaged") as task:
            spend()
        task.set(type="refund", tags={"team": "billing"})
    """
    applications.run(source)
    for task in map(applications.task, ("child", "parent", "after")):
        assert (task["type"], task["tags"], len(task["runs"])) == ("refund", {"team": "billing"}, 1)
