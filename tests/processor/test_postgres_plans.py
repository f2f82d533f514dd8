"""PostgreSQL plans by statistics that new traffic outdates. No statement's work may then grow with its square."""

import json
import re
from pathlib import Path
from urllib.parse import quote

import pytest

from support.books import Books
from support.otlp import HOUR, NOW, SECOND, span

TASKS = 1500
_EXPLAINING = {
    "session_preload_libraries": "auto_explain",
    "auto_explain.log_min_duration": 0,
    "auto_explain.log_analyze": "on",
    "auto_explain.log_timing": "off",
    "auto_explain.log_format": "json",
}
_QUESTIONS = {
    "/": {},
    "/api/report": {"by": "model,tag:team"},
    "/api/compare": {"baseline": "a", "candidate": "b", "pair": "team"},
    "/api/whatif": {"steps": 1},
    "/api/tail": {},
    "/api/spend": {},
    "/api/doctor": {},
    "/api/export": {"relation": "calls"},
}


def ours(number, start):
    of_task = {"task": f"T-{number}", "variant": "ab"[number % 2], "trace": number + 1, "start": start}
    marks = {"taskcost.tag.team": str(number // 2), "taskcost.control.budget.tripped": "usd"}
    return [
        *(span(record=f"{number:030}-{n}", run="r", model="m", input=9, usd=0.01, **of_task) for n in range(2)),
        span(marks, record=f"{number:030}-t", kind="task", **of_task),
    ]


def theirs(number, start):
    """A call, and apart from it the parent that names its task and verdict."""
    place = {"trace": 10**9 + number, "start": start}
    call = span(parent=1, model="gpt-4o", input=9, response=f"reply-{number}", **place)
    return call, span(id=1, task=f"F-{number}", outcome="accepted", **place)


def rows_handled(node):
    own = sum(count for name, count in node.items() if name == "Actual Rows" or name.startswith("Rows Removed"))
    return max([own * node["Actual Loops"], *map(rows_handled, node.get("Plans", ()))])


@pytest.mark.parametrize("earlier_tasks", [None, 0, 300], ids=["no statistics", "of nothing", "of other traffic"])
def test_work_grows_no_faster_than_the_traffic(postgres, earlier_tasks):
    log = Path(postgres.folder, "log")
    logged = log.stat().st_size
    books = Books(postgres.new_store() + quote("".join(f" -c{name}={on}" for name, on in _EXPLAINING.items())))
    if earlier_tasks is not None:
        old = range(10**6, 10**6 + earlier_tasks)
        books.send(*(span(task=f"T-{n}", record=f"{n:032}", start=NOW - 900 * HOUR + n, usd=1.0) for n in old))
        books.outcomes(*({"task_id": f"T-{n}", "outcome": "accepted"} for n in old))
        with books.processor.ledger.writing() as session:
            session.run(f"ANALYZE {', '.join(books.processor.ledger.engine.table_names(session))}")

    starts = {number: NOW - 100 * HOUR + number * SECOND for number in range(TASKS)}
    own = [each for pair in starts.items() for each in ours(*pair)]
    calls, parents = zip(*(theirs(*pair) for pair in starts.items()), strict=True)
    told = {"outcome": "escalated", "criterion": "v1", "type": "refund", "usd": 1, "correction": True}
    for spans, library in ((own, "ours"), (calls, "one"), (parents, "one"), (calls, "two"), (own, "ours")):
        books.send(*spans, library=library)
        books.processor.ledger.catch_up()
    books.outcomes(*({"task_id": f"T-{number}", **told} for number in starts))
    books.processor.ledger.catch_up()
    books.send(*(span(task=f"T-{number}", start=start, usd=0.01) for number, start in starts.items()))
    for path, parameters in _QUESTIONS.items():
        books.ask("GET", path, **parameters)
    books.ask("POST", "/api/reprice", apply_list=True)
    assert books.processor.ledger.prune(NOW + HOUR) == 2 * TASKS + (earlier_tasks or 0)
    books.processor.close()

    text = log.read_bytes()[logged:].decode()
    plans = [json.JSONDecoder().raw_decode(text, found.end())[0] for found in re.finditer(r"plan:\s*", text)]
    assert len(plans) > 100
    dear = {" ".join(plan["Query Text"].split())[:150] for plan in plans if rows_handled(plan["Plan"]) > 100 * TASKS}
    assert not dear, "\n".join(dear)
