import json

import pytest

from support.otlp import HOUR, NOW, span

DAY = 24 * HOUR
NOTHING = {
    "cascades": [],
    "prompt_cache": None,
    "caches": [],
    "early_exits": [],
    "budget": {"trips": [], "would_trips": [], "extensions": None, "lowered_limits": None},
}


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
