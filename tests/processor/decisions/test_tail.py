import pytest

from support.decisions import SETTLED, tasks
from support.otlp import span
from taskcost_processor.errors import UserError


def tail(books, **parameters):
    return books.ask("GET", "/api/tail", **parameters)


def test_segments_by_value_add_up_and_show_the_valuable_few(books):
    books.send(*tasks("a", 20, accepted=10, value=2000), *tasks("a", 480, value=10), *tasks("a", 300, value=1.5))
    books.send(*tasks("a", 200, value=0), *tasks("a", 50), *tasks("b", 10, value=1))
    answer = tail(books, variant="a")
    segments = [(row["value_from"], row["value_to"], row["tasks"], row["success_rate"]) for row in answer["by_value"]]
    assert segments == [(2000, 2000, 20, 0.5), (10, 10, 480, 1), (0, 1.5, 500, 1), (None, None, 50, 1)]
    assert sum(row["usd"] for row in answer["by_value"]) == answer["total"]["usd"] == 1050


def test_the_share_of_the_dearest_runs_is_right_through_ties(books):
    costs = [1.0] * 170 + [2.0] * 27 + [10.0, 30.0, 50.0]
    books.send(*(span(task=f"T{run // 2}", usd=usd, start=SETTLED, trace=run + 1) for run, usd in enumerate(costs)))
    answer = tail(books, limit=2)
    shares = {row["share_of_runs"]: row["share_of_spend"] for row in answer["dearest_runs"]}
    assert shares == {
        top: pytest.approx(sum(costs[-round(top * 200) :]) / sum(costs)) for top in (0.01, 0.05, 0.1, 0.25)
    }
    assert [(task["task_id"], task["usd"]) for task in answer["dearest_tasks"]] == [("T99", 80), ("T98", 12)]
    assert answer["dearest_tasks"][0]["trace_id"] == f"{200:032x}"


def test_an_empty_ledger_has_an_empty_tail(books):
    answer = tail(books)
    assert (answer["by_value"], answer["dearest_runs"], answer["dearest_tasks"]) == ([], [], [])
    with pytest.raises(UserError, match="limit"):
        tail(books, limit="1 OR 1")
