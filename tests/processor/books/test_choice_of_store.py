import pytest

from support.helpdesk import command, saved
from support.otlp import request, span
from taskcost_processor.errors import UserError


def test_a_typed_store_beats_an_endpoint_which_beats_the_stores_variable(serve, tmp_path, monkeypatch):
    served, store = serve(), tmp_path / "typed.duckdb"
    monkeypatch.setenv("TASKCOST_STORE", str(store))
    monkeypatch.setenv("TASKCOST_ENDPOINT", served.url)
    command("outcome", "1", "accepted", "--store", store)
    command("outcome", "1", "rejected")
    assert [outcome["outcome"] for outcome in served.task("1")["outcomes"]] == ["rejected"]
    monkeypatch.setenv("TASKCOST_ENDPOINT", "none")
    assert command("show", "1", "--json")["status"] == "accepted"


def test_a_typed_option_that_a_processor_would_ignore_is_refused_though_its_variable_agrees(tmp_path, monkeypatch):
    monkeypatch.setenv("TASKCOST_TASK_ATTRIBUTE", "session.id")
    with pytest.raises(UserError, match="uses its own"):
        command("ingest", tmp_path / "none.json", "--task-attribute=session.id", "--endpoint=http://127.0.0.1:1")


def test_a_dry_run_creates_no_ledger(tmp_path):
    path = saved(tmp_path, "id,status\n1,accepted\n")
    with pytest.raises(UserError, match="there is no ledger"):
        command("outcomes", "import", path, "--dry-run", "--store", tmp_path / "mistyped.duckdb")
    assert list(tmp_path.iterdir()) == [path]


def test_reading_a_store_with_no_ledger_is_refused_each_time(store, tmp_path):
    dry_run = "outcomes", "import", saved(tmp_path, "id,status\n1,accepted\n"), "--dry-run"
    for arguments in (("report",), dry_run, ("report",)):
        with pytest.raises(UserError, match="there is no ledger"):
            command(*arguments, "--store", store)


def test_ingesting_again_says_that_an_option_changes_no_stored_span(new_store, tmp_path):
    path = saved(tmp_path, request([span({"session.id": "S"}, usd=1.0)]), "traces.pb")
    arguments = "ingest", path, "--store", new_store(), "--task-attribute=session.id"
    assert command(*arguments) == "Ingested 1 span.\n"
    assert command(*arguments).startswith("Read 1 span. The ledger already had 1,")
