import json
import os
import subprocess
import time
from pathlib import Path

import pyarrow as pa
import pytest

from support.helpdesk import command, imported, saved
from support.otlp import span
from support.serving import BIN, taskcost
from taskcost_processor.errors import UserError
from taskcost_processor.receive.imports import to_parquet
from taskcost_processor.receive.outcomes import SAID


def tasks(books, *ids):
    books.send(*(span(task=task_id, model="m", input=1, usd=1.0) for task_id in ids))


def history(books):
    return books.sql("SELECT * FROM outcome ORDER BY id")


def test_importing_twice_changes_nothing_and_a_dry_run_stores_nothing(books, tmp_path):
    tasks(books, "1", "2")
    path = saved(tmp_path, "id,status,at\n1,solved,2026-12-01\n2,rejected,\n2,rejected,\n")
    assert imported(books, path, dry_run=True)["new"] == 2
    assert history(books) == []
    assert imported(books, path)["new"] == 2
    first = history(books)
    assert imported(books, path)["new"] == 0
    assert history(books) == first
    assert (books.total()["successes"], books.total()["rejected"]) == (1, 1)


def test_a_verdict_is_the_same_one_by_api_span_and_import(books, tmp_path):
    books.judge(7, "escalated", at="2026-12-13T14:04:05Z", usd=6.4, criterion="v1")
    books.judge("8", "accepted")
    said = {"taskcost.outcome.at": "2026-12-13T14:04:05Z"}
    books.send(span(said, task="9", kind="outcome", outcome="rejected"))
    rows = "7;Escalated;13.12.2026 15:04:05;6,40;v1\n8;Solved;;;\n9;rejected;13.12.2026 15:04:05;;\n"
    answer = imported(books, saved(tmp_path, "id;status;at;usd;criterion\n" + rows), timezone="Europe/Berlin")
    assert (answer["received"], answer["new"], len(history(books))) == (3, 0, 3)


def test_verdicts_that_match_no_task_are_listed_kept_and_joined_later(books, tmp_path):
    tasks(books, "1", "00042", "T-1043")
    answer = imported(books, saved(tmp_path, "id,status\n1,solved\n42,solved\n1043,rejected\nlater,solved\n"))
    assert answer["unmatched"] == 3
    assert [tuple(row.values()) for row in answer["unmatched_verdicts"]] == [
        ("42", "accepted", "00042"),
        ("1043", "rejected", "T-1043"),
        ("later", "accepted", None),
    ]
    books.restart()
    tasks(books, "later")
    assert books.task("later")["status"] == "accepted"


def test_conversations_closed_for_silence_are_not_the_agents_success(books, tmp_path):
    tasks(books, *map(str, range(10)))
    rows = ["solved,bot,no"] * 6 + ["solved,bot,yes"] * 3 + ["solved,tier-2,no"]
    path = saved(tmp_path, "id,status,by,silent\n" + "".join(f"{n},{row}\n" for n, row in enumerate(rows)))
    imported(books, path, escalated_if=["by!=bot"], rejected_if=["silent"])
    assert round(books.total()["usd_per_success"], 2) == 1.67


@pytest.mark.parametrize("solved_at", ["2026-12-01 10:00", ""])
def test_a_ticket_that_reopens_in_a_later_export_stops_being_a_success(books, tmp_path, solved_at):
    tasks(books, "1")
    for row, status in (("solved,2026-12-01 10:00,0", "accepted"), (f"open,{solved_at},1", "rejected")):
        imported(books, saved(tmp_path, f"id,status,solved at,reopens\n1,{row}\n"), rejected_if=["reopens>0"])
        assert books.task("1")["status"] == status


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ("open,2026-12-01 10:00,2026-12-02 10:00,1", {}),
        ("open,2026-12-01 10:00,2026-12-02 10:00,1", {"columns": {"updated": "none"}}),
        ("solved,2026-12-01 10:00,2026-12-01 10:00,1", {}),
        ("reopened,2026-12-01 10:00,2026-12-02 10:00,0", {"status": ["reopened=rejected"]}),
    ],
)
def test_a_reopening_overturns_the_applications_own_acceptance(books, tmp_path, row, options):
    tasks(books, "1")
    books.judge("1", "accepted", at="2026-12-01T10:00:01Z")
    path = saved(tmp_path, f"id,status,solved at,updated at,reopens\n1,{row}\n")
    assert [imported(books, path, rejected_if=["reopens>0"], **options)["new"] for _ in range(2)] == [1, 0]
    assert books.task("1")["status"] == "rejected"


def test_a_ticket_solved_after_its_reopening_is_a_success_though_the_older_export_comes_last(books, tmp_path):
    for row in ("solved,2026-12-03,2026-12-03,1", "open,2026-12-01,2026-12-02,1"):
        path = saved(tmp_path, f"id,status,solved at,updated at,reopens\n1,{row}\n")
        imported(books, path, rejected_if=["status=open & reopens>0"])
    assert books.task("1")["status"] == "accepted"


def test_an_import_says_which_of_its_verdicts_do_not_hold(books, tmp_path):
    books.judge("later", "accepted", at="2026-12-03")
    books.judge("earlier", "accepted", at="2026-12-01")
    books.judge("person", "escalated", at="2026-12-01")
    rows = "later,rejected,2026-12-02\nearlier,rejected,2026-12-02\nperson,solved,2026-12-02\n"
    path = saved(tmp_path, f"id,status,at\n{rows}revised,rejected,2026-12-01\nrevised,solved,2026-12-02\n")
    for dry_run in (True, False, False):
        answer = imported(books, path, dry_run)
        assert (answer["overruled"], [tuple(row.values()) for row in answer["overruled_verdicts"]]) == (
            2,
            [("later", "rejected", "accepted"), ("person", "accepted", "escalated")],
        )
    books.processor.close()
    printed = command("outcomes", "import", path, "--status=solved=accepted", "--store", books.store)
    assert "overrules 2 verdicts" in printed
    assert "later  rejected  (the task stays accepted)" in printed


@pytest.mark.parametrize("solved_at", ["2026-12-01 10:00", "2100-01-01 10:00"])
@pytest.mark.parametrize("corrected_before", [False, True])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_correction_undoes_an_import_whatever_their_times(books, tmp_path, solved_at, corrected_before, zone):
    tasks(books, "1")
    path = saved(tmp_path, f"id,status,solved at,by\n1,rejected,2026-11-01 10:00,\n1,solved,{solved_at},agent-bot\n")
    for _ in range(2):
        imported(books, path, escalated_if=["by!=bot"], correction=corrected_before)
        answer = imported(books, path, correction=True, timezone=zone)
        assert (books.task("1")["status"], answer["overruled"]) == ("accepted", 0)
    assert answer["new"] == 0
    books.judge("1", "escalated")
    assert imported(books, path, correction=True)["overruled"] == 1


def test_a_correction_undoes_a_verdict_that_was_misdated_into_the_future(books):
    books.judge("1", "escalated", at="2100-01-01")
    books.judge("1", "accepted", at=time.time(), correction=True)
    assert books.task("1")["status"] == "accepted"


def test_a_ticket_that_no_agent_ran_is_a_task_only_if_a_person_had_it(books, tmp_path):
    path = saved(tmp_path, "id,status,created,usd\n1,escalated,2026-12-01,5\n2,solved,2026-12-01,\n")
    assert imported(books, path, columns={"presented": "Created"})["unmatched"] == 1
    total = books.total(since="2026-11-01")
    assert (total["tasks"], total["successes"], total["people_usd"]) == (1, 0, 5)


@pytest.mark.parametrize("escalated", ["2", "3"])
def test_misspelt_ids_make_no_tasks(books, tmp_path, escalated):
    tasks(books, "T-1", "T-2")
    path = saved(tmp_path, f"id,status,created\n1,solved,2026-12-01\n{escalated},escalated,2026-12-01\n")
    with pytest.raises(UserError, match=r"the id '1' matches no task, but there is a task 'T-1'.*--id-prefix"):
        imported(books, path, columns={"presented": "Created"})
    imported(books, path, columns={"presented": "Created"}, id_prefix="T-")
    total = books.total(since="2026-11-01")
    assert (total["tasks"], total["successes"], total["escalated"]) == (int(escalated), 1, 1)


def test_tickets_that_only_share_a_number_are_different_tasks(books, tmp_path):
    tasks(books, "SUP-1", "T-2")
    rows = "BILL-1,escalated,2026-12-01\n2,escalated,2026-12-01\nT-2,solved,\n"
    imported(books, saved(tmp_path, "id,status,presented at\n" + rows))
    assert books.total(since="2026-11-01")["tasks"] == 4


def test_the_doctor_finds_a_task_made_before_its_double_arrived_and_a_correction_removes_it(books):
    def doubled():
        findings = books.ask("GET", "/api/doctor")["findings"]
        return [found["examples"] for found in findings if found["check"] == "doubled"]

    books.judge("1,042", "escalated", presented_at=time.time() - 60)
    tasks(books, "T-1042")
    assert (books.total()["tasks"], doubled()) == (2, [[{"task_id": "1,042", "similar_task": "T-1042"}]])
    books.judge("1,042", "rejected", correction=True)
    assert (books.total()["tasks"], books.total()["escalated"], doubled()) == (1, 0, [])


@pytest.mark.parametrize(
    "wrong",
    [
        {"task_id": None},
        {"task_id": ""},
        {"task_id": "a\0"},
        {"verdict": "solved"},
        {"verdict": None},
        {"at_ns": -1},
        {"people_cost": 10**16},
        {"correction": None},
        {"variant": "v" * 5000},
    ],
)
def test_the_processor_checks_an_import_itself_and_stores_none_of_a_bad_one(tmp_path, wrong):
    from support.books import Books

    books = Books(str(tmp_path / "ledger.duckdb"))
    good = {"task_id": "1", "verdict": "accepted", "correction": False}
    for body in (to_parquet(pa.Table.from_pylist([good] * 20_000 + [good | wrong], SAID)), b"id,status\n", b""):
        with pytest.raises(UserError, match="None was stored"):
            books.ask("POST", "/api/outcomes/import", body)
    assert history(books) == []
    books.processor.close()


def test_a_large_file_goes_through_a_running_processor_whole_or_not_at_all(serve, tmp_path):
    served = serve()
    served.send(span(task="149999", model="m", input=1, usd=1.0))
    rows = "id,status\n" + "".join(f"{n},solved\n" for n in range(150_000))
    options = "--status", "solved=accepted", "--endpoint", served.url, "--json"
    with pytest.raises(UserError, match="row 150002"):
        command("outcomes", "import", saved(tmp_path, rows + "x,merged\n"), *options)
    answer = command("outcomes", "import", saved(tmp_path, rows), *options)
    assert (answer["new"], answer["unmatched"], len(answer["unmatched_verdicts"])) == (150_000, 149_999, 1000)
    assert served.task("149999")["status"] == "accepted"


def test_an_id_cannot_drive_the_terminal(tmp_path):
    path = saved(tmp_path, json.dumps({"task_id": "\x1b[2J[bold]", "outcome": "accepted"}), "a.jsonl")
    printed = command("outcomes", "import", path, "--store", tmp_path / "ledger.duckdb")
    assert r"\x1b[2J[bold]" in printed
    assert "\x1b" not in printed


def test_one_verdict_from_the_command_line_can_make_a_task(tmp_path):
    store = "--store", tmp_path / "ledger.duckdb"
    command("outcome", "T-1", "escalated", "--usd=6.4", "--presented-at=2026-12-01", "--type=refund", *store)
    task = command("show", "T-1", "--json", *store)
    assert (task["status"], task["people_usd"], task["type"]) == ("escalated", 6.4, "refund")


def test_the_helpdesk_example_prints_what_its_page_says():
    root = Path(__file__).parents[3]
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    printed = subprocess.check_output([root / "examples/helpdesk/run.sh"], env=environment, text=True, timeout=300)
    shown = (root / "docs/outcomes.md").read_text().split("```text\n")[1].split("```")[0]
    assert shown in printed
    lines = {" ".join(line.split()) for line in printed.splitlines()}
    assert {"Cost per successful task $1.6667", "fully loaded $2.7333"} <= lines


def test_the_outcome_command_says_when_a_verdict_does_not_count(tmp_path):
    def said(*arguments):
        return taskcost("outcome", "T-1", *arguments, "--store", tmp_path / "ledger.duckdb").stdout

    assert "No task has this id" in said("rejected")
    assert said("escalated", "--presented-at=2026-12-01") == "Recorded: escalated.\n"
    assert "still escalated" in said("accepted")
    assert "--presented-at, in a correction too" in said("accepted", "--correction")
    assert said("Accepted", "--correction", "--presented-at=2026-12-01") == "Recorded: accepted.\n"
