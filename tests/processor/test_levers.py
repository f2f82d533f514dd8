import json
import re

import pytest

from support.otlp import HOUR, NOW, span
from taskcost_processor.publish.formats import usd
from taskcost_processor.publish.terminal import report as terminal
from taskcost_processor.publish.terminal.console import console

DAY = 24 * HOUR
NOTHING = {
    "cascades": [],
    "prompt_cache": None,
    "caches": [],
    "early_exits": [],
    "budget": {"trips": [], "would_trips": [], "extensions": None, "lowered_limits": None},
}


@pytest.fixture
def printed(monkeypatch, capsys):
    def print_at(report, width=80):
        out = console()
        out.width = width
        monkeypatch.setattr(terminal, "console", lambda: out)
        terminal.print_report(report)
        return capsys.readouterr().out

    return print_at


def control(lever, **values):
    return {f"taskcost.control.{lever}.{name}": value for name, value in values.items()}


def event(task, lever, start=NOW - HOUR, **values):
    return span(control(lever, **values), task=task, kind="task", start=start)


def step(task, small, large=None, name="triage", start=NOW - HOUR):
    """One step of a cascade, with what each model charged. A cost of "?" is unpriced."""
    spans = [
        span(
            control("cascade", path=json.dumps([[name, "small > large", top]])),
            task=task,
            model="large" if top else "small",
            input=10,
            usd=None if usd == "?" else usd,
            start=start,
        )
        for top, usd in enumerate((small, large))
        if usd is not None
    ]
    told = {"result": "top" if large else "accepted", "escalated": bool(large), "first_usd": small}
    return [*spans, event(task, "cascade", start, name=name, models="small > large", **told)]


def pick(entry, *names):
    return tuple(entry[name] for name in names)


def test_without_levers_there_is_nothing_to_say(books):
    assert books.report()["levers"] == NOTHING
    books.send(span(task="T", usd=0.01))
    assert books.report()["levers"] == NOTHING


def test_a_cascade_is_set_against_the_top_model_alone_and_beside_its_tasks_success(books):
    books.send(*step("A", 0.001), *step("A", 0.001), *step("B", 0.001), *step("C", 0.001, 0.02))
    for task, verdict in zip("ABC", ("accepted", "rejected", "accepted"), strict=True):
        books.judge(task, verdict)
    (cascade,) = books.report()["levers"]["cascades"]
    assert pick(cascade, "name", "models", "steps", "escalation_rate") == ("triage", ["small", "large"], 4, 0.25)
    assert pick(cascade, "usd", "usd_per_step", "direct_usd", "saved_usd") == (0.024, 0.006, 0.08, 0.056)
    assert pick(cascade, "costs_more_than_direct", "tasks", "success_rate") == (False, 3, 2 / 3)
    assert cascade["never_escalated"]["success_rate"] == 0.5


def test_a_cascade_that_mostly_escalates_is_said_to_cost_more(books, printed):
    books.send(*(made for task in "ABCD" for made in step(task, 0.004, 0.01)), *step("E", 0.004))
    report = books.report()
    assert pick(report["levers"]["cascades"][0], "usd", "direct_usd", "costs_more_than_direct") == (0.06, 0.05, True)
    sentence = "triage costs more than going straight to large: $0.0120 a step against $0.0100, or $0.0100 in all."
    assert sentence in " ".join(printed(report).split())


def test_long_steps_that_escalate_do_not_flatter_the_cascade(books):
    """The top model costs twice as much on any step. By its mean cost, going straight to it would look like $2."""
    books.send(*step("long", 0.1, 0.2), *(made for task in range(9) for made in step(f"short-{task}", 0.001)))
    assert pick(books.report()["levers"]["cascades"][0], "usd", "direct_usd") == (0.309, 0.218)


def test_a_free_first_model_weighs_steps_alike_and_an_unknown_cost_gives_no_comparison(books):
    books.send(*step("A", 0.0, name="free"), *step("A", 0.0, 0.01, name="free"), *step("A", 0.001, name="never"))
    books.send(*step("B", "?", 0.01, name="unpriced"), *step("B", "?", name="unpriced"))
    found = [pick(entry, "name", "direct_usd", "unpriced_calls") for entry in books.report()["levers"]["cascades"]]
    assert found == [("free", 0.02, 0), ("never", None, 0), ("unpriced", None, 2)]


def test_steps_that_fail_or_come_from_a_cache_do_not_skew_the_top_model_alone(books):
    def failed(model, *costs):
        told = {"name": "triage", "models": "small > large", "model": model, "result": "error", "first_usd": costs[0]}
        return [*step("A", *costs)[:-1], event("A", "cascade", **told)]

    books.send(*step("A", 0.001), *step("A", 0.001, 0.02), *failed("large", 0.001, 0.02), *failed("small", 0.001))
    books.send(*(made for _ in range(9) for made in step("A", 0.0, 0.0)))
    assert books.report()["levers"]["cascades"][0]["direct_usd"] == 0.08


def test_a_lever_belongs_to_the_period_in_which_its_task_was_presented(books):
    def work(task, start):
        cached = span(task=task, provider="openai", model="gpt-4o-2024-08-06", input=1000, cache_read=800, start=start)
        return [*step(task, 0.001, start=start), cached]

    books.send(span(task="before", usd=1, start=NOW - 6 * DAY), *work("before", NOW - 4 * DAY))
    books.send(span(task="within", usd=1, start=NOW - 4 * DAY), *work("within", NOW - DAY))
    books.send(*work("after", NOW - 2 * DAY), *work(None, NOW - 4 * DAY))
    levers = books.report(since="5d", until="3d")["levers"]
    assert pick(levers["cascades"][0], "steps", "usd") == (1, 0.001)
    assert pick(levers["prompt_cache"], "read_tokens", "net_saving_usd") == (800, 0.001)


def claude(task, uncached, written, read):
    """$1 a million uncached, $1.25 to write and $0.10 to read."""
    usage = {"input": uncached + written + read, "cache_write": written, "cache_read": read}
    return span(task=task, provider="anthropic", model="claude-haiku-4-5-20251001", **usage)


def test_the_prompt_cache_saving_is_net_of_the_write_premium(books):
    books.send(claude("A", 1000, 10_000, 0), claude("A", 1000, 0, 10_000), claude("B", 0, 0, 10_000))
    books.send(claude("uncached", 8000, 0, 0))
    books.judge("A", "accepted")
    cache = books.report()["levers"]["prompt_cache"]
    assert pick(cache, "read_saving_usd", "write_premium_usd", "net_saving_usd") == (0.018, 0.0025, 0.0155)
    assert pick(cache, "hit_ratio", "tasks", "success_rate_range") == (0.5, 2, {"low": 0.5, "high": 1})


def test_writes_that_are_never_read_are_a_loss_and_the_part_to_blame_is_named(books, printed):
    broken = claude("A", 100, 10_000, 0)
    broken.attributes.add(key="taskcost.control.prefix.broken_by", value={"string_value": "system"})
    books.send(claude("A", 100, 10_000, 0), broken)
    report = books.report()
    assert report["levers"]["prompt_cache"]["net_saving_usd"] == -0.005
    assert [pick(entry, "part", "count") for entry in report["levers"]["prompt_cache"]["breaks"]] == [("system", 1)]
    assert "costs more than it saves" in printed(report)


def test_cached_tokens_of_an_unpriced_model_are_not_a_saving_of_zero(books):
    books.send(span(task="A", model="home-grown", input=1000, cache_read=800))
    assert pick(books.report()["levers"]["prompt_cache"], "net_saving_usd", "unpriced_tokens") == (None, 800)


def lookup(task, result, avoided=None, name="search"):
    return event(task, "cache", name=name, kind="tool", result=result, avoided_usd=avoided)


def test_hits_cost_nothing_and_what_they_avoided_is_shown_apart(books):
    spans = [span(task="A", usd=0.01), lookup("A", "miss"), lookup("A", "hit", 0.01), lookup("A", "similar", 0.01)]
    books.send(*spans, *spans, lookup("B", "stale"), lookup("C", "hit"), lookup("C", "hit", 1e-9))
    books.judge("B", "accepted")
    report = books.report()
    assert pick(report["total"], "usd", "calls", "tools") == (0.01, 1, 0)
    (cache,) = report["levers"]["caches"]
    assert pick(cache, "lookups", "hits", "similar_hits", "stale", "unpriced_hits") == (6, 4, 1, 1, 1)
    assert (cache["avoided_usd"], cache["tasks"], cache["without_hits"]["success_rate"]) == (0.020000001, 2, 1)


def test_exits_and_budget_events_are_counted_with_their_tasks_success(books):
    old = NOW - 3 * DAY
    books.send(*(event(task, "exit", old, reason="no_progress") for task in "AAB"), event("C", "exit", reason="goal"))
    books.send(event("A", "budget", old, tripped="usd"), event("A", "budget", old, extended=True))
    books.send(event("B", "budget", old, would_trip="steps"), event("young", "budget", would_trip="steps"))
    books.send(span(control("budget", lowered_to=50), task="B", usd=0.01, start=old))
    books.judge("B", "accepted")
    levers = books.report()["levers"]
    exits = [pick(entry, "reason", "count", "tasks", "success_rate") for entry in levers["early_exits"]]
    assert exits == [("no_progress", 3, 2, 0.5), ("goal", 1, 1, 0)]
    budget = levers["budget"]
    assert [pick(entry, "dimension", "count", "success_rate") for entry in budget["trips"]] == [("usd", 1, 0)]
    assert pick(budget["would_trips"][0], "dimension", "pending", "settled_success_rate") == ("steps", 1, 1)
    assert (budget["extensions"]["count"], budget["lowered_limits"]["success_rate"]) == (1, 1)


def test_odd_attributes_from_another_sender_spoil_nothing(books, printed):
    name = "'; DROP TABLE task_total; --\x1b[31m[bold]"
    books.send(*(lookup("A", "hit", avoided, name) for avoided in ("lots", -1.0, 1e300, float("nan"), 0.5)))
    books.send(*(span(control("cascade", path=path), task="A", usd=0.01) for path in ("{", "7", "[[[],[],1]]", "[1]")))
    books.send(event("A", "cascade", name=name), event("A", "exit", reason=""), event("A", "budget", tripped=3))
    report = books.report()
    assert pick(report["levers"]["caches"][0], "name", "avoided_usd", "unpriced_hits") == (name, 0.5, 4)
    text = printed(report, 160)
    assert "\x1b" not in text
    assert r"--\x1b[31m[bold]" in text


def test_the_terminal_is_silent_about_levers_that_nobody_used(books, printed):
    books.send(span(task="T", usd=0.01))
    assert "lever" not in printed(books.report())


@pytest.mark.parametrize("groups", [0, 2, 3, 4, 9])
@pytest.mark.parametrize("new_store", ["duckdb"], indirect=True)
def test_the_report_fits_80_columns_with_every_figure_whole(books, printed, groups):
    for number in range(18):
        task, variant = f"T{number}", f"a-rather-long-name-of-variant-{number % max(1, groups)}"
        books.send(
            span(task=task, variant=variant, usd=0.000123),
            *step(task, 0.00001, 0.0002 if number % 2 else None),
            *(claude(task, 10, 10, 100), lookup(task, "hit" if number % 2 else "miss", 0.0002)),
            *(event(task, "exit", reason="diminishing_returns"), event(task, "budget", would_trip="tokens")),
        )
    books.outcomes(*({"task_id": f"T{number}", "outcome": "accepted"} for number in range(9)))
    report = books.report(by="variant" if groups else "", escalation_usd=6.4)
    narrow, wide = printed(report, 80), printed(report, 200)
    assert max(map(len, narrow.splitlines())) <= 80
    assert "…" not in narrow
    assert "Cost per successful task" in narrow
    figures = [set(re.findall(r"\$[\d.,]*\d|[\d.]+%", text)) for text in (narrow, wide)]
    assert figures[0] <= figures[1]
    for row in (report["total"], *report["groups"]):
        assert {usd(row["usd"]), *map(usd, row["usd_per_success_range"].values())} <= figures[0]
