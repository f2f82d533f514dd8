import asyncio
import queue
import threading
from concurrent.futures import InterpreterPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

import taskcost
from support.provider import GPT, GPT_USD, HELLO


def use(name):
    with taskcost.tool(name):
        pass


class Subclassed(threading.Thread):
    def run(self):
        use("subclass")


def test_a_thread_belongs_to_the_task_that_starts_it(recorded, charged):
    threads = [threading.Thread(target=use, args=("target",)), Subclassed(), threading.Timer(0, use, ("timer",))]
    with taskcost.task("A"):
        for thread in threads:
            thread.start()
            thread.join()
        with pytest.raises(RuntimeError, match="only be started once"):
            threads[0].start()
    assert charged() == {"target": "A", "subclass": "A", "timer": "A"}
    assert {tool.parent.span_id for tool in recorded.spans("tool")} == {recorded.spans("run")[0].context.span_id}
    assert not any("run" in vars(thread) for thread in threads)


def test_a_worker_thread_started_in_one_task_never_charges_later_work_to_it(recorded, charged, caplog):
    inbox = queue.Queue()

    def work():
        for name, carrier in iter(inbox.get, None):
            use(name)
            with taskcost.resume(carrier):
                use(f"{name}, resumed")
            inbox.task_done()

    def hand_over(name, carrier):
        inbox.put((name, carrier))
        inbox.join()

    worker = threading.Thread(target=work, daemon=True)
    with taskcost.task("A"):
        worker.start()
        hand_over("first", {})
    with taskcost.task("B"):
        hand_over("second", taskcost.inject())
    inbox.put(None)
    assert charged() == {"first": "A", "first, resumed": None, "second": None, "second, resumed": "B"}
    assert recorded.spans("tool")[2].parent is None
    assert caplog.text.count("has outlived the task") == 1


def test_a_reused_pool_charges_each_item_to_whoever_gave_it(recorded, charged):
    with ThreadPoolExecutor(1, initializer=use, initargs=("initializer",)) as pool:
        with taskcost.task("A"):
            pool.submit(use, name="a").result()
            with taskcost.task("B"):
                list(pool.map(use, ["b"]))
            gate = threading.Event()
            pool.submit(gate.wait)
            late = pool.submit(use, "after its task")
        gate.set()
        late.result()
        pool.submit(use, "outside").result()
    assert charged() == {"initializer": None, "a": "A", "b": "B", "after its task": "A", "outside": None}
    assert recorded.spans("tool")[-1].parent is None


def test_multiprocessings_thread_pool_does_the_same(charged):
    with taskcost.task("A"), ThreadPool(2) as pool:
        pool.apply(use, ("apply",))
        with taskcost.task("B"):
            pool.map(use, ["map"])
            list(pool.imap_unordered(use, ["imap"]))
    assert charged() == {"apply": "A", "map": "B", "imap": "B"}


def test_concurrent_tasks_keep_apart_through_asyncio_and_its_executors(charged):
    async def use_async(name):
        await asyncio.sleep(0)
        use(name)

    async def handle(name):
        async with taskcost.task(name):
            await asyncio.get_running_loop().run_in_executor(None, use, f"{name} executor")
            await asyncio.gather(asyncio.to_thread(use, f"{name} thread"), use_async(f"{name} gather"))
            later = asyncio.create_task(use_async(f"{name} later"))
        await later

    async def main():
        await asyncio.gather(*map(handle, "ABCD"))

    asyncio.run(main())
    assert charged() == {f"{name} {way}": name for name in "ABCD" for way in ("executor", "thread", "gather", "later")}


def test_model_calls_in_a_pool_draw_on_the_tasks_account(recorded, provider):
    client = provider.openai()
    with taskcost.task("A") as task, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: client.chat.completions.create(model=GPT, messages=HELLO), range(8)))
    assert task.spent.usd == pytest.approx(8 * GPT_USD)
    assert recorded.runs[0]["taskcost.run.calls"] == 8


def test_one_scope_object_can_be_entered_by_many_threads_at_once(recorded):
    scope, together, ids = taskcost.task(), threading.Barrier(4), []

    def work(_):
        with scope as task:
            together.wait(60)
            ids.append((task.id, taskcost.current().id))
        return taskcost.current().id

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [None] * 4
    assert len(set(ids)) == 4
    assert sorted(ids) == sorted((run["taskcost.task.id"],) * 2 for run in recorded.runs)


def test_attempts_that_race_are_separate_runs_and_each_ends_its_own_way(recorded):
    together = threading.Barrier(3)

    @taskcost.attempt
    def race(fails):
        together.wait(60)
        if fails:
            raise OSError

    with taskcost.task("A"), ThreadPoolExecutor(3) as pool:
        for fails in (True, False, True):
            pool.submit(race, fails)
    assert sorted(run["taskcost.run.attempt"] for run in recorded.runs) == [1, 2, 3]
    assert sorted(run["taskcost.run.ended_reason"] for run in recorded.runs) == ["completed", "error", "error"]


def test_a_callback_belongs_to_the_task_that_gave_it(recorded, charged):
    go = threading.Event()
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        with taskcost.task("A"):
            executor.submit(go.wait).add_done_callback(lambda _: use("future"))
            pool.apply_async(go.wait, callback=lambda _: use("apply"))
            last = pool.map_async(int, ["x"], 1, None, lambda _: use("map"))
        go.set()
        last.wait()
    assert charged() == {"future": "A", "apply": "A", "map": "A"}


def test_a_pool_of_interpreters_works_inside_a_task(recorded, charged):
    with taskcost.task("A"), InterpreterPoolExecutor(1) as pool:
        job = pool.submit(abs, -4)
        job.add_done_callback(lambda _: use("callback"))
        assert job.result() == 4
    assert charged() == {"callback": "A"}
