"""The spend on a task's or a run's own span counts until the calls that it sums arrive."""

import pytest

from support.orders import each_order
from support.otlp import HOUR, NOW, SECOND, span

USAGE = {"model": "gpt-4o", "input": 200_000}  # $0.50


def figures(books):
    total = books.total()
    return total["calls"], total["usd"], total["unpriced_calls"]


@pytest.mark.parametrize("kind", ["task", "run"])
@pytest.mark.parametrize("record", [None, "record-1"])
@pytest.mark.parametrize(
    ("spend", "expected"), [({"usd": 0.5}, (1, 0.5, 0)), (USAGE, (1, 0.5, 0)), ({"input": 5}, (1, 0, 1))]
)
def test_a_total_alone_counts_once(books, kind, record, spend, expected):
    total = span(task="T", kind=kind, record=record, **spend)
    for _ in range(2):
        books.send(total)
        assert figures(books) == expected


RUN = {"task": "T", "kind": "run", "run": "r", "usd": 0.5}
TASK = {"task": "T", "kind": "task", "usd": 0.5}
CALL = {"task": "T", "usd": 0.25}
CASES = {
    "a call beneath": (0.25, RUN | {"trace": 1, "id": 1}, {"trace": 1, "parent": 1, "usd": 0.25}),
    "a call of another run beneath": (
        0.25,
        RUN | {"trace": 1, "id": 1},
        {"trace": 1, "id": 2, "parent": 1},
        CALL | {"trace": 1, "parent": 2, "run": "other"},
    ),
    "a call of the run elsewhere": (0.25, RUN | {"record": "a"}, CALL | {"run": "r", "record": "b"}),
    "a call during the run that names none": (0.25, RUN, CALL),
    "a call after the run that names none": (0.75, RUN, CALL | {"start": NOW - HOUR + 5 * SECOND}),
    "a call of a branch": (0.25, RUN, {"task": "T", "run": "b", "parent_run": "r"}, CALL | {"run": "b"}),
    "a call that gets its task late": (
        0.25,
        TASK | {"start": NOW - 30 * HOUR},
        {"task": "T", "trace": 1, "id": 1},
        {"trace": 1, "parent": 1, "usd": 0.25},
    ),
    "a call of another run": (0.75, RUN | {"trace": 1}, CALL | {"trace": 1, "run": "other"}),
    "a call days later": (0.75, TASK | {"start": NOW - 100 * HOUR}, CALL),
    "totals of runs": (1, TASK | {"usd": 1.0}, RUN, RUN | {"run": "second"}),
    "a total of a branch": (0.5, RUN, RUN | {"run": "b", "parent_run": "r"}),
    "a task's span inside its run's": (0.5, RUN | {"trace": 1, "id": 1}, TASK | {"trace": 1, "parent": 1}),
    "a judge": (0.75, TASK, {"trace": 1, "id": 1, "role": "evaluator"}, CALL | {"trace": 1, "parent": 1}),
    "a tool on top": (0.75, TASK, CALL | {"kind": "tool"}),
    "only a tool": (0.5, TASK, CALL | {"kind": "tool", "usd": 0.5}),
    "a total that grew": (0.75, RUN | {"record": "a"}, RUN | {"record": "a", "usd": 0.75, "seconds": 2}),
}


@pytest.mark.parametrize("case", CASES)
def test_what_a_total_gives_way_to(new_store, case):
    usd, *spans = CASES[case]
    total = each_order(new_store, *(("sender", span(**facts)) for facts in spans))
    assert (total["usd"], total["unattributed_usd"]) == (usd, 0)


def test_a_total_outside_any_task_gives_way_too(books):
    books.send(span(kind="run", trace=1, id=1, usd=0.5))
    assert books.total()["unattributed_usd"] == 0.5
    books.send(span(trace=1, parent=1, usd=0.25))
    assert books.total()["unattributed_usd"] == 0.25


def test_a_run_keeps_its_time_and_reason_when_its_total_is_dropped(books):
    books.send(span(seconds=9, ended="error", **RUN))
    assert [step["name"] for step in books.task("T")["runs"][0]["steps"]] == ["(run total)"]
    books.send(span(run="r", start=NOW - HOUR + SECOND, **CALL))
    (run,) = books.task("T")["runs"]
    assert (run["seconds"], run["ended_reason"], run["calls"], run["usd"]) == (9, "error", 1, 0.25)
