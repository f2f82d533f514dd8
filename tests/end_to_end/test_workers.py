"""Real preforking servers, whose workers are forked after instrument() and end without running exit handlers."""

import os
import signal
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import support.applications
from support.applications import reasons, start_celery
from support.needs import eventually, free_port

applications, processor = support.applications.applications, support.applications.processor

JOBS = """
import celery
taskcost.instrument()
app = celery.Celery(broker=os.environ["BROKER"])
app.conf.update(task_default_queue=TASK, worker_max_tasks_per_child=2)

@app.task(autoretry_for=(OSError,), default_retry_delay=0)
def work(carrier, failures):
    with taskcost.resume(carrier):
        spend(0.02)
        if work.request.retries < failures:
            raise OSError
"""

SITE = """
taskcost.instrument()
taskcost.outcome(TASK + "master", "accepted")

def application(environ, start_response):
    with taskcost.task(TASK + environ["QUERY_STRING"]):
        spend()
    start_response("200 OK", [])
    return [b"%d" % os.getpid()]
"""


def test_a_celery_worker_goes_on_with_the_run_and_its_retries_are_retries(applications, redis_url):
    applications.env["BROKER"] = redis_url
    applications.write("jobs", JOBS)
    start_celery(applications, "jobs")
    applications.run("""
    from jobs import work
    for name, failures in (("at once", 0), ("retried", 2)):
        with taskcost.task(TASK + name):
            spend(0.01)
            carrier = taskcost.inject()
        work.delay(carrier, failures)
    """)
    retried = applications.task_once(lambda task: task["usd"] == 0.07 and all(dict(reasons(task)).values()), "retried")
    assert reasons(retried) == [(1, "error"), (2, "error"), (3, "completed")]
    assert [(run["retry"], run["usd"]) for run in retried["runs"]] == [(False, 0.03), (True, 0.02), (True, 0.02)]
    assert len({run["trace_id"] for run in retried["runs"]}) == 1
    assert reasons(applications.task_once(lambda task: task["usd"] == 0.03, "at once")) == [(1, "completed")]


def test_preloaded_gunicorn_workers_deliver_everything_although_one_is_killed(applications):
    applications.write("site_", SITE)
    port = free_port()
    options = ["--preload", "--workers=3", f"--bind=127.0.0.1:{port}", "--log-level=critical", "--no-control-socket"]
    server = applications.command(sys.executable, "-m", "gunicorn", *options, "site_")

    def request(name):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/?{name}", timeout=120) as reply:
            return int(reply.read())

    eventually(lambda: request("first"), 120)
    with ThreadPoolExecutor(3) as pool:
        workers = list(pool.map(request, "abc" * 10))
    os.kill(workers[-1], signal.SIGKILL)
    for name in "abc":
        assert len(applications.task_once(lambda task: task["usd"] == 0.1, name)["runs"]) == 10
    server.terminate()
    applications.finish(server)
    assert len(applications.task("master")["outcomes"]) == 1
