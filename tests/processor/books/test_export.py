import csv
import io
import json
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.helpdesk import command, imported, saved
from support.otlp import HOUR, NOW, SECOND, span
from taskcost_processor.cli.client import Client
from taskcost_processor.errors import UserError
from taskcost_processor.ledger import pages
from taskcost_processor.publish.export import write
from taskcost_processor.receive.helpdesk.formulas import unguarded
from taskcost_semconv.times import to_rfc3339


def as_csv(books, relation, **parameters):
    content = books.ask("GET", "/api/export", relation=relation, **parameters).content
    return list(csv.DictReader(io.StringIO(content.decode(), newline="")))


def fill(books):
    books.send(
        span({"taskcost.tag.team": "a,b"}, task="1", run="r1", model="m", input=10, usd=1e-9, start=NOW - 5 * HOUR),
        span(task="1", run="r2", attempt=2, model="m", input=10, usd=0.1, start=NOW - 4 * HOUR),
        span({"gen_ai.tool.name": "lookup"}, task="1", run="r2", kind="tool", usd=0.2, start=NOW - 3 * HOUR),
        span(task="2", model="nobody-prices-this", input=10, start=NOW - 2 * HOUR),
        span(model="m", input=10, usd=5.0),
    )
    books.judge("1", "accepted")


def test_amounts_are_exact_and_an_unknown_cost_is_empty(books):
    fill(books)
    assert [row["usd_cost"] for row in as_csv(books, "agent_run")] == ["0.000000001", "0.300000000", ""]
    tasks = as_csv(books, "task", escalation_usd="6.40")
    assert [(row["usd"], row["status"], row["unpriced_calls"]) for row in tasks] == [
        ("0.300000001", "accepted", "0"),
        ("", "pending", "1"),
    ]
    assert tasks[0]["escalation_usd"] == "6.400000000"
    assert "genai-prices" in tasks[0]["prices"]
    assert tasks[0]["as_of"] > tasks[0]["presented_at"]
    calls = as_csv(books, "calls")
    assert [(row["task_id"], row["usd"][:3]) for row in calls] == [
        *[("1", "0.0"), ("1", "0.1"), ("1", "0.2")],
        *[("2", ""), ("", "5.0")],
    ]
    assert json.loads(calls[0]["tags"]) == {"team": "a,b"}


def test_calls_and_tasks_have_the_labels_that_the_report_goes_by(books):
    tags = {"taskcost.tag.team": "ship", "taskcost.tag.tier": "gold"}
    books.send(
        span(tags, task="1", type="refund", variant="v2", trace=1, id=1, seconds=5),
        span({"taskcost.tag.team": "triage"}, type="unknown", model="m", input=1, usd=1.0, trace=1, parent=1),
        span(task="2", usd=1.0, start=NOW - 9 * SECOND),
        span({"taskcost.tag.team": "batch"}, variant="v1", usd=1.0, start=NOW - 5 * SECOND),
    )

    def labels(relation):
        return [(row["type"], row["variant"], row["tags"]) for row in as_csv(books, relation)]

    assert labels("task") == [("refund", "v2", '{"team":"ship","tier":"gold"}'), ("", "", "")]
    assert labels("calls") == [*labels("task"), ("", "v1", '{"team":"batch"}')]


@pytest.mark.parametrize("hours_ago", [9, 6, 3])
def test_a_call_has_its_tasks_labels_in_a_period_that_holds_only_part_of_the_task(books, hours_ago):
    books.send(
        span({"taskcost.tag.team": "ship"}, task="1", type="refund", usd=1.0, start=NOW - 9 * HOUR, seconds=0),
        *(span(task="1", usd=1.0, start=NOW - hours * HOUR, seconds=0) for hours in (6, 3)),
    )
    start = NOW - hours_ago * HOUR
    rows = as_csv(books, "calls", since=to_rfc3339(start), until=to_rfc3339(start + SECOND))
    assert [(row["type"], row["tags"]) for row in rows] == [("refund", '{"team":"ship"}')]


@pytest.mark.parametrize("relation", ["agent_run", "task"])
def test_an_export_begins_with_the_columns_of_its_view(books, relation):
    fill(books)
    with books.processor.ledger.reading() as session:
        view = session.table(f"SELECT * FROM {relation}")
    exported = as_csv(books, relation)
    assert list(exported[0])[: view.num_columns] == view.column_names
    assert len(exported) == len(view)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_paged_files_give_the_reports_figure_under_the_plain_query(books, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(pages, "PAGE_ROWS", 15)
    books.send(
        *(
            span(task=f"T-{n % 20}", model="m", input=1, usd=0.013 * n, start=NOW - HOUR + n // 3 * SECOND)
            for n in range(40)
        )
    )
    books.outcomes(*({"task_id": f"T-{n}", "outcome": "accepted"} for n in range(7)))
    expected = books.total()["usd_per_success"]
    books.processor.close()
    files = {name: tmp_path / f"{name}.{suffix}" for name in ("agent_run", "task", "calls")}
    plans = [command("export", name, "--output", files[name], "--store", books.store, "--json") for name in files]
    assert [(plan["rows"], len(plan["pages"]) > 1) for plan in plans] == [(40, True), (20, True), (40, True)]
    query = f"""SELECT sum(r.usd_cost) / count(DISTINCT t.task_id) FILTER (WHERE t.final_outcome = 'accepted')
                FROM '{files["agent_run"]}' r JOIN '{files["task"]}' t USING (task_id)
                WHERE t.presented_at >= now() - interval '7 days'"""
    assert duckdb.sql(query).fetchall()[0][0] == pytest.approx(expected, abs=1e-9)
    if suffix == "parquet":
        calls = pq.read_table(files["calls"])
        assert sum(calls["usd"].to_pylist()) == Decimal("10.14")
        assert json.loads(calls.schema.metadata[b"taskcost"])["as_of"] == plans[2]["as_of"]


def test_an_empty_export_has_its_header(books):
    for relation in ("agent_run", "task", "calls"):
        assert books.ask("GET", "/api/export", relation=relation).content.count(b"\n") == 1
        assert len(books.ask("GET", "/api/export/plan", relation=relation)["pages"]) == 1


def written(*texts):
    sink = io.BytesIO()
    write([pa.table({"text": pa.array(texts, pa.string()), "n": [1] * len(texts)})], "csv", sink, {})
    return sink.getvalue().decode()


def cells(content, delimiter=","):
    return list(csv.reader(io.StringIO(content, newline=""), delimiter=delimiter))[1:]


def test_formulas_stay_text_and_other_text_stays_as_it_is():
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "a;=1", "007", 'say "a-b"', "two\nlines"]
    assert [row[0] for row in cells(written(*texts))] == [*(f"'{text}" for text in texts[:5]), "a;'=1", *texts[6:]]


@settings(max_examples=200)
@given(st.text("=+-@ \t\r\n;,\"'a1", min_size=1, max_size=8))
def test_no_text_begins_a_cell_with_a_formula(text):
    content = written(text)
    ((cell, _),) = cells(content)
    assert unguarded(pa.array([cell])).to_pylist() == [text]
    for delimiter in ",;":
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in cells(content, delimiter) for cell in row)


def test_an_export_of_tasks_imports_as_the_same_tasks(books, tmp_path):
    ids = ["+4915112345", "-100123", "@ann", "=1", "'+1", "a;-b", "'plain"]
    books.send(*(span(task=task_id, usd=1.0) for task_id in ids))
    books.outcomes(*({"task_id": task_id, "outcome": "accepted", "criterion": "+1"} for task_id in ids))
    imported(books, saved(tmp_path, books.ask("GET", "/api/export", relation="task").content))
    found = books.sql("SELECT task_id, criterion FROM task")
    assert sorted(tuple(row.values()) for row in found) == [(task_id, "+1") for task_id in sorted(ids)]


def test_the_ledger_is_never_overwritten_and_a_failure_leaves_the_old_file(tmp_path, monkeypatch):
    ledger = tmp_path / "ledger.duckdb"
    command("outcome", "1", "escalated", "--presented-at=2026-12-01", "--store", ledger)
    (tmp_path / "link.csv").symlink_to(ledger)
    for target in (ledger, tmp_path / "link.csv", tmp_path / "ledger.duckdb.wal"):
        with pytest.raises(UserError, match="is part of a ledger"):
            command("export", "task", "--output", target, "--store", ledger)
    with pytest.raises(UserError, match="cannot write"):
        command("export", "task", "--output", tmp_path / "missing" / "task.csv", "--store", ledger)
    assert command("export", "task", "--store", ledger).count("\n") == 2

    def failing(self, path, **parameters):
        if path == "/api/export":
            raise UserError("the processor went away")
        return get(self, path, **parameters)

    get, old = Client.get, tmp_path / "old.csv"
    monkeypatch.setattr(Client, "get", failing)
    old.write_text("old")
    with pytest.raises(UserError, match="went away"):
        command("export", "task", "--output", old, "--store", ledger)
    assert old.read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"ledger.duckdb", "link.csv", "old.csv"}
