"""Counters that never fall and always add up, and gauges that agree with the report."""

import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import generate_latest

from support.backend import Backend
from support.books import Books
from support.needs import eventually
from support.otlp import HOUR, NOW, span
from support.wire import Scrape
from taskcost_processor.ledger import running_totals
from taskcost_processor.publish import metrics
from taskcost_processor.publish.health import Health

OLD = NOW - 72 * HOUR


def measuring(books):
    return metrics.Metrics(books.processor.ledger, books.processor.defaults, "7d", Health())


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(metrics, "_WAIT_SECONDS", 120)


def scrape(books):
    scraped = Scrape(generate_latest(measuring(books)).decode())
    assert scraped.sum("processor_ledger_up") == 1
    return scraped


def test_the_counters_count_once_and_survive_a_restart(books):
    labels = {"type": "refund", "variant": 'a "quoted"\nname'}
    sent = [
        span(task="T-1", model="m", usd=0.25, input=100, cache_read=60, output=7, **labels),
        span(task="T-1", model="unknown-model", input=10),
        span(task="T-1", kind="tool", usd=0.5),
        span({"taskcost.control.budget.tripped": "usd"}, task="T-1", kind="task"),
    ]
    for _ in range(2):
        books.send(*sent)
        books.judge("T-1", "escalated", usd=6.4)
        books.total()
        books.restart()
    scraped = scrape(books)
    assert scraped.sum("spend_usd_total", **labels) == 0.75
    assert scraped.sum("spend_usd_total", model="m") == 0.25
    assert [scraped.sum("tokens_total", kind=kind) for kind in ("input", "cache_read", "output")] == [50, 60, 7]
    assert (scraped.sum("calls_total"), scraped.sum("inexact_calls_total", source="unpriced")) == (2, 1)
    assert (scraped.sum("tasks_total"), scraped.sum("budget_trips_total", limit="usd", **labels)) == (1, 1)
    assert {s.labels["outcome"]: s.value for s in scraped.series("outcomes_total")} == {
        "accepted": 0,
        "rejected": 0,
        "escalated": 1,
    }
    assert scraped.sum("people_usd_total") == 6.4
    assert not any(sample.value for sample in scraped.samples if "reversed" in sample.name)
    assert not any("T-1" in sample.labels.values() for sample in scraped.samples)


def test_a_revised_verdict_and_a_label_learnt_late_are_reversals(books):
    books.send(span(task="T-1", usd=0.25, input=1), span(task="T-2", usd=1.0, input=1))
    books.judge("T-1", "accepted", at="2027-01-01T00:00:00Z")
    books.total()
    books.send(span(task="T-1", usd=0.5, input=1, type="refund"))
    books.judge("T-1", "rejected", at="2027-01-01T01:00:00Z")
    books.judge("T-2", "accepted", type="address")
    scraped = scrape(books)
    assert [scraped.net("spend_usd", type=name) for name in ("", "refund", "address")] == [0, 0.75, 1.0]
    assert scraped.sum("reversed_spend_usd_total") == 1.25
    assert scraped.sum("reversed_outcomes_total", outcome="accepted") == 1
    assert [scraped.net("outcomes", outcome=verdict) for verdict in ("accepted", "rejected")] == [1, 1]


tasks, types = st.sampled_from("AB"), st.sampled_from([None, "x", "y"])
calls = st.fixed_dictionaries(
    {"task": st.none() | tasks, "type": types, "model": st.sampled_from("mn"), "trace": st.integers(1, 2)},
    optional={"id": st.just(10**9), "parent": st.just(10**9)},
)
verdicts = st.fixed_dictionaries(
    {"task_id": tasks, "outcome": st.sampled_from(["accepted", "rejected"]), "type": types}
)


@settings(max_examples=8)
@given(st.lists(calls | verdicts, min_size=4, max_size=7))
def test_whatever_arrives_no_counter_falls_and_the_net_is_the_report(tmp_path_factory, arrivals):
    books, before = Books(str(tmp_path_factory.mktemp("any") / "ledger.duckdb")), {}
    for number, arrival in enumerate(arrivals):
        if "outcome" in arrival:
            books.outcomes(arrival)
        else:
            books.send(span(usd=2.0**-number, input=1, seconds=number + 1, **arrival))
        scraped = scrape(books)
        now = {(s.name, *s.labels.items()): s.value for s in scraped.samples if s.name.endswith("_total")}
        assert all(now[series] >= value for series, value in before.items())
        before = now
    report = books.report(by="type")
    for group in report["groups"]:
        labels = {"type": group["key"]["type"] or ""}
        assert scraped.net("spend_usd", **labels) == group["usd"]
        assert scraped.net("outcomes", outcome="accepted", **labels) == group["successes"]
    assert (scraped.net("spend_usd"), scraped.net("tasks")) == (report["total"]["usd"], report["total"]["tasks"])
    assert scraped.sum("window_unattributed_usd") == report["total"]["unattributed_usd"]
    books.processor.close()


def test_ten_thousand_names_give_at_most_101_values_and_the_dollars_add_up(books):
    for first in (0, 5000):
        named = (
            {"model": f"m{n}", "type": f"t{n % 700}", "variant": f"v{n % 131}"} for n in range(first, first + 5000)
        )
        books.send(*(span(task=labels["model"], usd=0.01, input=1, **labels) for labels in named))
        scraped = scrape(books)
    for label in ("model", "type", "variant"):
        values = {sample.labels[label] for sample in scraped.samples if label in sample.labels}
        assert (len(values), "(other)" in values) == (101, True)
    assert len(scraped.series("spend_usd_total")) <= running_totals.MAX_SETS + 101
    assert scraped.sum("spend_usd_total") == pytest.approx(100, abs=1e-9)
    assert scraped.sum("window_group_usd") == pytest.approx(100, abs=1e-9)


def test_a_price_that_is_corrected_downwards_is_a_reversal(books):
    books.send(span(task="T-1", provider="openai", model="gpt-4o-2024-08-06", input=10**6))
    books.ask("POST", "/api/reprice", b'[models."gpt-4o-2024-08-06"]\ninput = 1\noutput = 1\n')
    scraped = scrape(books)
    assert (scraped.sum("spend_usd_total"), scraped.net("spend_usd"), books.total()["usd"]) == (2.5, 1.0, 1.0)


def test_a_trip_of_the_real_budget_is_counted(serve):
    running = serve()
    application = """if True:
        import contextlib, taskcost
        taskcost.instrument()
        with contextlib.suppress(taskcost.BudgetExceeded), taskcost.task(budget=taskcost.Budget(usd=0.3)):
            for _ in range(5):
                with taskcost.tool("lookup", usd=0.25):
                    pass
        assert taskcost.flush(60)
    """
    subprocess.run([sys.executable, "-c", application], env=os.environ | {"TASKCOST_ENDPOINT": running.url}, check=True)
    assert Scrape.of(running).sum("budget_trips_total", limit="usd") == 1


def test_mistyped_models_leave_names_for_real_ones(books):
    books.send(*(span(task="T-1", model=f"typo-{n}", input=1) for n in range(200)))
    books.total()
    books.send(span(task="T-1", model="real", usd=0.25, input=1))
    assert scrape(books).sum("spend_usd_total", model="real") == 0.25


def test_the_running_totals_stay_small(books):
    for _ in range(5):
        books.send(*(span(task=f"{n}", type=f"t{n}", usd=0.25, input=2, output=1, cache_read=1) for n in range(100)))
        books.total()
    assert books.sql("SELECT count(*) AS entries FROM running_total") == [{"entries": 2600}]
    books.judge("0", "accepted")
    assert books.sql("SELECT count(*) AS entries FROM running_total") == [{"entries": 601}]
    assert scrape(books).sum("spend_usd_total") == 125


def test_gauges_use_the_settled_tasks_while_any_is_pending(books):
    assert not scrape(books).series("window_usd_per_success")
    books.send(*(span(task=task, usd=4.0, input=1, type="x") for task in "YZ"), span(usd=0.125, input=1))
    books.judge("Y", "accepted")
    young = scrape(books)
    assert [young.sum(f"window_{name}") for name in ("provisional", "usd_per_success_at_best", "usd_per_success")] == [
        1,
        4,
        8,
    ]
    books.send(*(span(task=task, usd=1.0, input=1, start=OLD, type="x") for task in "ABCD"))
    books.outcomes(*({"task_id": task, "outcome": "accepted"} for task in "AB"))
    scraped, settled = scrape(books), books.report()["settled"]["total"]
    assert scraped.sum("window_usd_per_success") == settled["usd_per_success"] == 2.0
    assert scraped.sum("window_group_success_rate", type="x") == settled["success_rate"] == 0.5
    assert [scraped.sum(f"window_{name}") for name in ("provisional", "pending_tasks", "unattributed_usd")] == [
        0,
        1,
        0.125,
    ]


def test_where_the_period_is_slow_to_sum_a_scrape_reads_no_history(books, monkeypatch):
    monkeypatch.setattr(metrics, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(metrics, "_RESTS_PER_QUERY", 10**6)
    books.send(span(task="T-1", usd=0.25, input=1))
    measured = measuring(books)
    measured.collect()
    with books.processor.ledger.writing() as session:
        for table in ("observation", "task_total", "task_model", "run_total", "outcome"):
            session.run(f"ALTER TABLE {table} RENAME TO hidden_{table}")
    scraped = Scrape(generate_latest(measured).decode())
    assert scraped.sum("spend_usd_total") == scraped.sum("window_usd") == 0.25


def test_replicas_agree_and_one_of_them_pushes_the_ledgers_metrics(serve, postgres):
    store = postgres.new_store()
    with Backend() as backend:
        pushing = ("--metrics-interval=1s", "--metrics-push-headers=x-key=a%2Cb")
        replicas = [serve(f"--metrics-push={url}", *pushing, store=store) for url in backend.urls.values()]
        for replica in replicas:
            replica.send(span(task="T-1", usd=0.25, input=1, type="refund"))
        assert [Scrape.of(replica).sum("spend_usd_total") for replica in replicas] == [0.5, 0.5]
        eventually(lambda: any(point.as_double == 0.5 for _, point in backend.points("taskcost_spend_usd_total")))
        backend.metrics.clear()
        eventually(lambda: len(backend.points("taskcost_processor_ledger_up")) >= 8)
        assert len(dict(backend.points("taskcost_processor_ledger_up"))) == 2
        assert len(backend.points("taskcost_spend_usd_total")) < len(backend.points("taskcost_processor_ledger_up")) - 1
        (ledger, first), *_ = backend.points("taskcost_spend_usd_total")
        replicas[0].stop()
        backend.metrics.clear()
        (successor, point), *_ = eventually(lambda: backend.points("taskcost_spend_usd_total"))
        assert (successor, point.start_time_unix_nano, point.as_double) == (ledger, first.start_time_unix_nano, 0.5)
        assert backend.points("taskcost_window_pending_tasks")[0][1].as_double == 1
        assert {headers["x-key"] for headers in backend.headers} == {"a,b"}
