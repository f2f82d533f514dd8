import csv
import io

import pytest

from support.helpdesk import command
from support.otlp import HOUR, SECOND, span
from taskcost_processor.errors import UserError
from taskcost_semconv.times import to_ns


def call(at, usd=1.0, **more):
    return span(**{"task": "1", "model": "m", "input": 10, "usd": usd, "start": to_ns(at)} | more)


def days(books, **parameters):
    return {day["date"]: day["usd"] for day in books.ask("GET", "/api/spend", **parameters)["days"]}


def test_days_are_local_across_changes_of_the_clocks(books):
    for first in ("2026-03-07T05:00Z", "2026-10-31T04:00Z"):
        books.send(*(call(first, start=to_ns(first) + hour * HOUR) for hour in range(72)))
    assert days(books, month="2026-03", timezone="America/New_York") == {
        "2026-03-07": 24,
        "2026-03-08": 23,
        "2026-03-09": 24,
        "2026-03-10": 1,
    }
    assert days(books, month="2026-11", timezone="America/New_York") == {"2026-11-01": 25, "2026-11-02": 23}


def test_a_day_can_begin_on_a_quarter_hour(books):
    midnight = "2026-12-01T18:15Z"
    books.send(call(midnight, 1.0, start=to_ns(midnight) - SECOND), call(midnight, 2.0))
    assert days(books, since="2026-12-01", timezone="Asia/Kathmandu") == {"2026-12-01": 1, "2026-12-02": 2}
    assert days(books, since="2026-12-02", timezone="Asia/Kathmandu") == {"2026-12-02": 2}
    assert days(books, since="2026-12-01") == {"2026-12-01": 3}


def test_spend_holds_everything_billed_once_and_every_breakdown_adds_up(books):
    listed = call("2026-12-01", None, provider="openai", model="gpt-4o", input=1_000_000, cache_read=400_000, output=10)
    books.send(listed, listed, call("2026-12-02", 5.0, task=None), call("2026-12-02", None, model="unheard-of"))
    books.send(call("2026-12-02", 0.25, kind="tool", model=None, input=None))
    spend = books.ask("GET", "/api/spend", month="2026-12")
    total, report = spend["total"], books.total(since="2026-12-01")
    assert total["usd"] == pytest.approx(report["usd"] + report["unattributed_usd"]) == pytest.approx(7.2501)
    assert (total["calls"], total["unpriced_calls"], total["unattributed_usd"]) == (3, 1, 5)
    for view in ("days", "models", "rows"):
        assert sum(sum(row["usd_by_kind"].values()) for row in spend[view]) == pytest.approx(total["usd"])

    books.processor.close()
    options = "--month=2026-12", "--store", books.store
    rows = csv.DictReader(io.StringIO(command("spend", "--output=-", *options)))
    assert [(row["model"], row["kind"], row["tokens"], row["usd"]) for row in rows] == [
        ("gpt-4o", "input", "600000", "1.500000000"),
        ("gpt-4o", "cache_read", "400000", "0.500000000"),
        ("gpt-4o", "output", "10", "0.000100000"),
        ("m", "input", "10", "0.000000000"),
        ("m", "fees", "", "5.000000000"),
        ("unheard-of", "input", "10", ""),
        ("", "tools", "", "0.250000000"),
    ]
    assert "$7.2501 + unpriced" in command("spend", *options)


def test_no_spend_and_bad_periods(books):
    assert books.ask("GET", "/api/spend")["total"]["usd"] == 0
    for wrong in ({"month": "2026-13"}, {"month": "2026-12", "since": "1d"}, {"timezone": "../UTC"}):
        with pytest.raises(UserError):
            days(books, **wrong)
