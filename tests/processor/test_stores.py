"""Stores as wholes: their format, moving between them, sharing one, and retention."""

import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest

from support.books import Books
from support.otlp import HOUR, NOW, span
from support.serving import taskcost
from support.week import essay_week
from taskcost_processor.errors import NotFound, UserError
from taskcost_processor.ledger.store import Ledger
from taskcost_semconv.times import to_rfc3339

FORMAT_1 = Path(__file__).with_name("ledger-format-1.duckdb.gz")


def test_a_ledger_of_format_1_opens_whole(tmp_path):
    """It has batches that are still in its inbox."""
    with gzip.open(FORMAT_1) as packed, open(tmp_path / "ledger.duckdb", "wb") as file:
        shutil.copyfileobj(packed, file)
    books = Books(str(tmp_path / "ledger.duckdb"))
    total = books.total(since="2027-01-01", until="2027-01-02", escalation_usd=6.4)
    assert (total["tasks"], total["runs"], total["calls"], total["usd"]) == (2, 3, 4, 0.7535)
    assert (total["successes"], total["escalated"], total["unattributed_usd"]) == (1, 1, 0.125)
    assert books.task("T-1")["tags"] == {"team": "ship"}
    books.send(span(task="T-1", usd=1.0))
    assert books.task("T-1")["usd"] == 1.75
    books.processor.close()


def test_a_ledger_from_a_newer_release_is_refused_untouched(tmp_path):
    path = tmp_path / "ledger.duckdb"
    Ledger(str(path)).close()
    duckdb.connect(str(path)).execute("UPDATE ledger_version SET version = 99").close()
    before = path.read_bytes()
    with pytest.raises(UserError, match=r"format 99.*Upgrade taskcost"):
        Ledger(str(path))
    assert path.read_bytes() == before


def test_a_new_ledger_is_private(tmp_path):
    Ledger(str(tmp_path / "ledger.duckdb")).close()
    assert [(path.name, path.stat().st_mode & 0o077) for path in tmp_path.iterdir()] == [("ledger.duckdb", 0)]


def test_one_command_moves_a_ledger_to_postgresql(tmp_path, postgres):
    spans, verdicts = essay_week()
    awkward = 'a "quoted", \\N\nid'
    old = Books(str(tmp_path / "ledger.duckdb"))
    old.send(*spans, span({"taskcost.tag.note": awkward}, task=awkward, usd=1.0, value=0.1))
    old.outcomes(*verdicts)
    before, task = old.report(by="variant,model"), old.task(awkward)
    old.processor.close()

    target = postgres.new_store()
    moved = taskcost("migrate", "--store", old.store, "--to", target, "--json")
    assert json.loads(moved.stdout)["rows"]["task_total"] == 2001
    new = Books(target)
    new.send(*spans[:100])
    after = new.report(by="variant,model")
    assert after["total"] | {"usd_p95": 0} == before["total"] | {"usd_p95": 0}
    assert ([group["usd"] for group in after["groups"]], new.task(awkward)) == ([214, 186, 1], task)
    new.processor.close()
    assert "is not empty" in taskcost("migrate", "--store", old.store, "--to", target).stderr


def test_two_processors_that_get_the_same_batches_at_once_count_them_once(postgres, serve):
    store = postgres.new_store()
    with ThreadPoolExecutor() as pool:
        processors = list(pool.map(lambda _: serve(store=store), range(2)))
        for number in range(8):
            batch = [span(task=f"T-{index % 7}", usd=0.25) for index in range(40)]

            def deliver(processor, batch=batch, number=number):
                processor.send(*batch)
                processor.outcomes({"task_id": f"T-{number}", "outcome": "accepted"})
                return processor.report()["total"]["usd"]

            assert list(pool.map(deliver, processors)) == [10 * (number + 1)] * 2
    assert len(processors[0].task("T-0")["outcomes"]) == 1


def test_retention_removes_old_tasks_whole_and_keeps_the_rest_whole(books):
    old = NOW - 100 * HOUR
    books.send(*(span({"taskcost.tag.a": "b"}, task=name, usd=1.0, start=old) for name in ("old", "judged", "revived")))
    books.send(span(task="revived", usd=2.0), span(usd=4.0, start=old), span(usd=8.0))
    books.judge("judged", "accepted")
    books.send(span(task="never ran", outcome="accepted", start=old))
    assert books.processor.ledger.prune(NOW - 50 * HOUR) == 1
    assert (books.total()["usd"], books.total()["unattributed_usd"], books.total()["successes"]) == (4, 8, 1)
    with pytest.raises(NotFound):
        books.task("old")
    assert {row["task_id"] for row in books.sql("SELECT task_id FROM observation")} == {"judged", "revived", None}


def test_what_retention_removed_does_not_count_again_when_it_is_sent_again(books):
    spans = [span(task=name, usd=5.0, start=NOW - 100 * HOUR) for name in ("old", None)]
    books.send(*spans, span(task="living", usd=1.0))
    assert books.processor.ledger.prune(NOW - 50 * HOUR) == 1
    books.judge("old", "accepted", presented_at=to_rfc3339(NOW - 100 * HOUR))
    books.send(*spans, span(task="living", usd=2.0, start=NOW - 100 * HOUR))
    total = books.total()
    assert (total["tasks"], total["successes"], total["usd"], total["unattributed_usd"]) == (1, 0, 3, 0)


def test_absurd_amounts_cannot_wedge_the_ledger(books):
    books.send(*(span(task="absurd", run="1", usd=1e6) for _ in range(10_000)), span(task="plain", usd=1.0))
    assert books.task("plain")["usd"] == 1
