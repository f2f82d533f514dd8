"""When a rollup span is published, and what it says."""

import pytest

from support.backend import attributes, spans_of
from support.otlp import HOUR, NOW, SECOND, request, span
from taskcost_processor.ledger import forward_queue, publishing
from taskcost_processor.publish import rollups

WINDOW = 48 * HOUR


def subscribe(books):
    with books.processor.ledger.writing() as session:
        publishing.identity(session)
        publishing.subscribe(session, WINDOW)


def published(books, window=WINDOW):
    """The spans since it was last asked."""
    with books.processor.ledger.writing() as session:
        while rollups.any_due(session, window):
            rollups.queue_due(session, window, "ledger")
        waiting = forward_queue.oldest(session, 2**30)
        if waiting:
            forward_queue.remove(session, list(waiting))
    return spans_of(waiting.values())


def said(spans):
    names = ("taskcost.rollup.revision", "taskcost.rollup.status", "taskcost.cost.usd", "taskcost.rollup.delta_usd")
    return [tuple(map(attributes(rollup).get, names)) for rollup in spans]


@pytest.fixture
def books(books):
    subscribe(books)
    return books


def test_a_verdict_publishes_the_totals_with_a_link_to_every_run(books):
    books.send(
        span(task="T-1", kind="run", run="a", trace=1, id=11, ended="error", type="refund"),
        span({"taskcost.tag.team": "ship"}, task="T-1", run="a", trace=1, usd=0.25, input=30),
        span(task="T-1", kind="run", run="b", trace=2**127, id=2**64 - 1, start=NOW - HOUR + 9 * SECOND),
        span(task="T-1", trace=3, id=33, usd=0.5, input=12, start=NOW - HOUR + 20 * SECOND),
    )
    assert published(books) == []
    books.judge("T-1", "escalated", usd=6.4)
    (rollup,) = published(books)
    assert said([rollup]) == [(1, "escalated", 0.75, 0.75)]
    assert (
        attributes(rollup).items()
        >= {
            "taskcost.kind": "rollup",
            "taskcost.task.id": "T-1",
            "taskcost.task.type": "refund",
            "taskcost.tag.team": "ship",
            "taskcost.outcome": "escalated",
            "taskcost.outcome.usd": 6.4,
            "taskcost.rollup.runs": 3,
            "taskcost.rollup.input_tokens": 42,
        }.items()
    )
    linked = [(int.from_bytes(link.trace_id), int.from_bytes(link.span_id)) for link in rollup.links]
    assert linked == [(1, 11), (2**127, 2**64 - 1), (3, 33)]
    assert not rollup.parent_span_id and rollup.start_time_unix_nano >= NOW


def test_each_change_is_one_revision_and_the_changes_add_up(books):
    outer = span(task="T-1", trace=1, id=1, usd=1.0, input=9)
    books.judge("T-1", "accepted", at="2027-01-01T00:00:00Z")
    assert published(books) == []
    books.send(outer)
    spans = published(books)
    books.restart()
    books.send(outer)
    books.judge("T-1", "accepted", at="2027-01-01T01:00:00Z")
    assert published(books) == []
    books.send(span(task="T-1", trace=1, parent=1, usd=0.25, input=9), library="inner")
    spans += published(books)
    books.judge("T-1", "rejected", at="2027-01-01T02:00:00Z")
    spans += published(books)
    assert said(spans) == [(1, "accepted", 1.0, 1.0), (2, "accepted", 0.25, -0.75), (3, "rejected", 0.25, 0.0)]
    assert len({rollup.trace_id for rollup in spans}) == 3


def test_a_window_that_closes_opens_again_and_a_late_verdict(books):
    books.send(span(task="T-1", usd=0.25, input=1, start=NOW - 10 * HOUR))
    assert published(books) == []
    books.restart()
    assert said(published(books, 5 * HOUR)) == [(1, "unresolved", 0.25, 0.25)]
    books.send(span(task="T-1", usd=0.5, input=1, start=NOW - 2 * HOUR))
    assert said(published(books, 5 * HOUR)) == [(2, "pending", 0.75, 0.5)]
    assert said(published(books, HOUR)) == [(3, "unresolved", 0.75, 0.0)]
    books.judge("T-1", "accepted")
    assert said(published(books, HOUR)) == [(4, "accepted", 0.75, 0.0)]
    assert books.sql("SELECT * FROM rollup_due") == []


def test_a_rollup_that_loops_back_is_never_counted(books):
    books.send(span(task="T-1", usd=0.25, input=1, outcome="accepted"))
    before = books.task("T-1")
    assert books.send_request(request(published(books))).spans == 0
    assert (books.task("T-1"), published(books)) == (before, [])


def test_nothing_is_owed_until_someone_forwards_and_then_only_open_windows(new_store):
    from support.books import Books

    books = Books(new_store())
    for task, age in (("old", 72), ("new", 1)):
        books.send(span(task=task, usd=0.25, input=1, outcome="accepted", start=NOW - age * HOUR))
    assert books.sql("SELECT * FROM rollup_due") == []
    subscribe(books)
    assert [attributes(rollup)["taskcost.task.id"] for rollup in published(books)] == ["new"]
    books.processor.close()


def test_a_new_tag_value_or_criterion_is_published(books):
    books.send(span({"taskcost.tag.team": "a"}, task="T", usd=1.0, value=1.0))
    books.judge("T", "accepted", criterion="v1")
    assert len(published(books)) == 1
    for later, (name, value) in enumerate({"taskcost.tag.team": "b", "taskcost.task.value": 9.0}.items(), 1):
        books.send(span({name: value}, task="T", kind="labels", start=NOW - HOUR + later))
        assert [attributes(rollup)[name] for rollup in published(books)] == [value]
    books.judge("T", "accepted", criterion="v2")
    assert [attributes(rollup)["taskcost.outcome.criterion"] for rollup in published(books)] == ["v2"]
