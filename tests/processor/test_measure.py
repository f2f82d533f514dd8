"""The rules of the measure, one at a time."""

import pytest

from support.otlp import HOUR, NOW, SECOND, span
from taskcost_processor.errors import NotFound, UserError
from taskcost_semconv.times import to_rfc3339


def ago(hours):
    return to_rfc3339(NOW - hours * HOUR)


def test_every_kind_of_spend_is_in_the_numerator_and_the_breakdowns_add_up(books):
    books.send(
        span(task="A", run="1", usd=1.0, ended="error", start=NOW - 5 * HOUR),
        span(task="A", run="2", usd=2.0, start=NOW - 4 * HOUR),
        span(task="A", run="2", usd=0.25, role="evaluator"),
        span(task="A", run="2", usd=0.5, kind="tool"),
        span(task="A", run="3", parent_run="2", branch="left", usd=4.0),
        span(task="B", run="4", usd=8.0, ended="abandoned"),
    )
    books.judge("A", "accepted")
    total = books.total()
    assert (total["usd_per_success"], total["runs"], total["calls"], total["tools"]) == (15.75, 4, 5, 1)
    assert total["usd_by_work"] == {
        "first_attempts": 1,
        "retries": 2.5,
        "abandoned": 8,
        "branches": 4,
        "evaluators": 0.25,
    }
    assert sum(total["usd_by_kind"].values()) == 15.75
    assert [(run["attempt"], run["retry"]) for run in books.task("A")["runs"]] == [(1, False), (2, True), (2, False)]


def test_a_run_after_one_that_completed_is_a_follow_up(books):
    books.send(
        span(task="A", run="1", usd=1.0, ended="completed", start=NOW - 5 * HOUR), span(task="A", run="2", usd=2.0)
    )
    assert books.total()["usd_by_work"]["retries"] == 0


def test_no_successes_gives_no_ratio(books):
    books.send(span(task="A", usd=1.0, outcome="rejected"))
    total = books.total()
    assert (total["usd"], total["usd_per_success"], total["success_rate"]) == (1, None, 0)


def test_failure_is_never_free(books):
    books.send(*(span(task=name, usd=1.0) for name in "ABCD"))
    books.judge("A", "accepted")
    books.judge("B", "escalated", usd=10)
    books.judge("C", "escalated")
    books.judge("D", "rejected")
    books.judge("E", "escalated", presented_at=ago(3), variant="direct")
    assert books.total()["loaded_usd_per_success"] is None
    assert "2 escalations have no price" in books.total()["loaded_unavailable"]
    assert books.total(escalation_usd=6)["loaded_usd_per_success"] == 4 + 10 + 6 + 6
    assert books.total(escalation_usd=6, failure_usd=0.5)["loaded_usd_per_success"] == 26.5
    assert {group["key"]["variant"]: group["tasks"] for group in books.report(by="variant")["groups"]} == {
        "direct": 1,
        None: 4,
    }


def test_a_task_id_a_model_and_usage_are_enough(books):
    books.send(span(task=7, model="gpt-4o", input=1000, cache_read=800, output=200))
    assert books.task("7")["usd"] == 0.0035


def test_unknown_is_never_zero(books):
    books.send(
        span(task="A", model="no-such-model", input=10, output=5),
        span({"taskcost.usage.estimated": True}, task="A", model="gpt-4o", input=1000),
        span(task="A", kind="call", model="gpt-4o", failed=True),
        span(model="gpt-4o", input=1000),
    )
    total = books.total()
    assert (total["calls"], total["unpriced_calls"], total["estimated_calls"]) == (2, 1, 1)
    assert (total["usd"], total["unattributed_usd"]) == (0.0025, 0.0025)
    assert None in [step["usd"] for run in books.task("A")["runs"] for step in run["steps"]]


def test_a_record_counts_once_whatever_span_ids_it_comes_with(books):
    books.send(span(task="A", record="r", usd=1.0), span(task="A", record="s", usd=1.0, trace=9, id=9))
    books.total()
    books.send(span(task="A", record="r", usd=1.0), span(task="A", record="t", usd=1.0, trace=9, id=9))
    assert books.total()["usd"] == 3


def test_an_escalation_stands_until_it_is_corrected(books):
    books.judge("A", "escalated", at=ago(3), usd=6.4)
    books.judge("A", "accepted", at=ago(2))
    assert books.task("A")["status"] == "escalated"
    books.send(span(task="A", usd=1.0, start=NOW - 4 * HOUR))
    assert (books.total()["escalated"], books.total()["people_usd"]) == (1, 6.4)
    books.judge("A", "accepted", at=ago(1), correction=True)
    assert (books.task("A")["status"], len(books.task("A")["outcomes"]), books.total()["people_usd"]) == (
        "accepted",
        3,
        0,
    )


def test_resending_an_undated_verdict_changes_nothing(books):
    books.send(span(task="A", usd=1.0))
    for verdict in ("accepted", "rejected", "accepted"):
        books.judge("A", verdict)
    assert [outcome["outcome"] for outcome in books.task("A")["outcomes"]] == ["accepted", "rejected"]
    assert books.task("A")["status"] == "rejected"


def test_the_window_runs_from_the_last_activity_and_a_late_verdict_still_joins(books):
    books.send(*(span(task=name, usd=1.0, start=NOW - 60 * HOUR) for name in "AB"), span(task="B", usd=1.0))
    assert (books.task("A")["status"], books.task("B")["status"]) == ("unresolved", "pending")
    books.judge("A", "accepted")
    assert (books.total()["successes"], books.total()["late"], books.total(window="72h")["late"]) == (1, 1, 0)


def test_young_tasks_do_not_inflate_the_headline(books):
    books.send(span(task="young", usd=3.0))
    report = books.report()
    assert (report["headline"], report["total"]["usd_per_success_range"]) == ("total", {"low": 3, "high": None})
    books.send(span(task="old", usd=1.0, outcome="accepted", start=NOW - 50 * HOUR))
    report = books.report()
    assert (report["headline"], report["settled"]["total"]["usd_per_success"]) == ("settled", 1)
    assert (report["total"]["usd_per_success_range"], report["young"]["total"]["usd"]) == ({"low": 2, "high": 4}, 3)


def test_the_latest_label_holds_tag_by_tag(books):
    books.send(span({"taskcost.tag.team": "b"}, task="A", usd=1.0, type="refund", value=2.5))
    books.send(
        span({"taskcost.tag.team": "a", "taskcost.tag.zone": 3}, task="A", usd=1.0, type="x", start=NOW - 2 * HOUR)
    )
    task = books.task("A")
    assert (task["type"], task["value"], task["tags"]) == ("refund", 2.5, {"team": "b", "zone": "3"})


def test_a_label_that_was_set_holds_against_stale_copies_until_the_task_is_entered_with_another(books):
    def labels():
        task = books.task("A")
        return task["type"], task["value"], task["tags"], len(task["runs"])

    old = {"task": "A", "type": "untriaged", "value": 1.0, "trace": 1}
    tags, tripped = {"taskcost.tag.team": "x", "taskcost.tag.zone": "z"}, {"taskcost.control.budget.tripped": "usd"}
    books.send(
        span(tags, kind="task", start=NOW - 9 * HOUR, seconds=9000, **old),
        span({"taskcost.tag.team": "b"}, kind="labels", task="A", type="refund", trace=1, start=NOW - 8 * HOUR),
        span(tags, usd=1.0, run="r", start=NOW - 7 * HOUR, **old),
        span(tags | tripped, kind="task", run="r", start=NOW - 7 * HOUR, **old),
    )
    assert labels() == ("refund", 1, {"team": "b", "zone": "z"}, 1)
    books.send(span(kind="task", task="A", type="appeal", trace=1))
    assert labels() == ("appeal", 1, {"team": "b", "zone": "z"}, 1)


def test_a_verdict_days_later_on_a_span_in_the_same_batch_is_late_and_takes_no_time(books):
    books.send(span(task="A", usd=1.0, start=NOW - 101 * HOUR), span(task="A", outcome="accepted"))
    assert (books.total()["late"], books.total()["seconds_per_success"]) == (1, 1)


def test_an_attempt_that_is_resumed_keeps_its_number(books):
    for run, (attempt, ended) in enumerate([(1, "error"), (2, "suspended"), (2, "error"), (2, "completed")]):
        books.send(span(task="A", kind="run", run=f"r{run}", attempt=attempt, ended=ended, start=NOW - HOUR + run))
    numbered = [(run["attempt"], run["retry"]) for run in books.task("A")["runs"]]
    assert numbered == [(1, False), (2, True), (2, True), (3, True)]


@pytest.mark.parametrize("by", ["type", "variant", "model", "day", "tag:team", "tag:unused", "model,tag:team,day"])
def test_every_grouping_adds_up(books, by):
    books.send(
        span({"taskcost.tag.team": "a"}, task="A", model="gpt-4o", input=10**9, type="t", start=NOW - 30 * HOUR),
        span(task="A", model="gpt-4o-mini", input=1000, seconds=50),
        span(task="B", kind="tool", usd=0.5, variant="v"),
        span(task="C", kind="task"),
    )
    report = books.report(by=by)
    assert sum(group["usd"] for group in report["groups"]) == pytest.approx(report["total"]["usd"], abs=1e-9)
    assert sum(group["calls"] for group in report["groups"]) == 2


def test_parallel_work_counts_once_in_the_time_of_a_task(books):
    start = NOW - HOUR
    books.send(
        span(task="A", run="1", kind="run", start=start, seconds=20),
        span(task="A", run="1", usd=1.0, start=start, seconds=10),
        span(task="A", run="1", usd=1.0, start=start + 2 * SECOND, seconds=10),
        span(task="A", run="1", kind="tool", start=start + 11 * SECOND, seconds=4),
        span(task="A", run="2", usd=1.0, start=start + 30 * SECOND, seconds=5, outcome="accepted"),
    )
    total = books.total()
    assert total["seconds_per_success"] == 35
    assert total["seconds_per_success_by_part"] == {"model": 17, "tool": 3, "waiting": 10, "rest": 5}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"usd": -1.0}, "taskcost.cost.usd must be a number from 0"),
        ({"input": "many"}, "gen_ai.usage.input_tokens must be a number"),
        ({"kind": "outcome", "outcome": "solved"}, "unknown verdict 'solved'"),
        ({"task": "x" * 513, "usd": 1.0}, "over the limit of 512"),
    ],
)
def test_a_bad_span_is_refused_with_its_cause_and_its_batch_is_kept(books, bad, cause):
    refused = books.send(span(task="A", usd=1.0), span(**{"task": "A"} | bad))
    assert refused.spans == 1
    assert cause in refused.message
    assert books.total()["usd"] == 1


def test_a_bad_outcome_stores_none_of_its_list(books):
    with pytest.raises(UserError, match="outcome 2: unknown verdict 'solved'"):
        books.outcomes({"task_id": "A", "outcome": "accepted"}, {"task_id": "B", "outcome": "solved"})
    with pytest.raises(NotFound):
        books.task("A")


@pytest.mark.parametrize(
    ("verdicts", "people_usd"),
    [
        ([("escalated", 6.4), ("accepted", 0)], 6.4),
        ([("escalated", 6.4), ("accepted", 9)], 9),
        ([("escalated", 6.4), ("escalated", 5)], 5),
        ([("escalated", None), ("accepted", 0)], None),
        ([("accepted", 1), ("escalated", None)], None),
        ([("rejected", 2), ("accepted", None)], 2),
    ],
)
def test_another_verdict_cannot_make_an_escalation_free(books, verdicts, people_usd):
    books.send(span(task="A", usd=1.0))
    for hours, (verdict, usd) in zip((2, 1), verdicts, strict=True):
        books.judge("A", verdict, usd=usd, at=ago(hours))
    assert books.total()["people_usd"] == people_usd


def test_a_span_that_only_carries_a_verdict_is_not_work(books):
    books.send(span(task="A", usd=1.0, trace=1, start=NOW - 61 * HOUR))
    books.send(span(task="A", outcome="accepted", trace=1), span(task="never ran", outcome="accepted"))
    total = books.total()
    assert (total["tasks"], total["usd_per_success"], total["seconds_per_success"], total["late"]) == (1, 1, 1, 1)


def test_a_verdict_on_the_span_around_the_work_leaves_that_span_its_time(books):
    books.send(span(task="A", outcome="accepted", trace=1, id=1, start=NOW - 5 * HOUR, seconds=5 * 3600))
    assert books.total()["tasks"] == 0
    books.send(span(usd=1.0, trace=1, parent=1))
    assert (books.total()["usd_per_success"], books.total()["seconds_per_success"]) == (1, 5 * 3600)


def test_a_record_id_that_the_sender_chose_counts_once_at_any_distance(books):
    for hours in (100, 1):
        books.send(span(task="A", record="batch-1", usd=1.0, start=NOW - hours * HOUR))
        assert books.total()["usd"] == 1


def test_parts_that_were_rounded_one_by_one_are_kept(books):
    books.send(span({"taskcost.cost.input_usd": 1 / 3, "taskcost.cost.output_usd": 1 / 3}, task="A", usd=2 / 3))
    assert (books.total()["usd"], books.total()["usd_by_kind"]["fees"]) == (0.666666667, 0)


@pytest.mark.parametrize(
    ("model", "usd"),
    [("text-embedding-3-small", 0.02), ("us.anthropic.claude-3-5-haiku-20241022-v1:0", 0.8), ("openai/gpt-4o", 2.5)],
)
def test_a_model_is_priced_without_a_provider(books, model, usd):
    books.send(
        span({"taskcost.usage.region": "global", "taskcost.usage.tier": "default"}, task="A", model=model, input=10**6)
    )
    assert (books.total()["usd"], books.total()["estimated_calls"]) == (usd, 0)
