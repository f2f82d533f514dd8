import os
import subprocess
import sys

import pytest

from support.helpdesk import command
from support.needs import free_port
from support.otlp import HOUR, NOW, span
from taskcost_processor.cli import spool
from taskcost_processor.errors import UserError
from taskcost_processor.ledger import forward_queue


def findings(books):
    return books.ask("GET", "/api/doctor")["findings"]


def test_sound_books_have_no_finding(books):
    books.send(
        span(task="1", run="r", provider="openai", model="gpt-4o", input=10),
        span({"taskcost.run.calls": 1}, task="1", run="r", kind="run"),
        span(task="old", model="unheard-of", input=10, start=NOW - 200 * HOUR),
    )
    books.judge("1", "accepted")
    with books.processor.ledger.writing() as session:
        forward_queue.add(session, [b"just queued"])
    assert findings(books) == []


def test_each_fault_is_found_with_its_size_and_an_example(books):
    listed = {"provider": "openai", "model": "gpt-4o", "input": 1_000_000}
    books.send(
        *(span(task="007", model="unheard-of", input=10) for _ in range(2)),
        span(task="007", kind="call", model="silent"),
        span({"taskcost.usage.estimated": True}, task="007", **listed),
        span(task="007", model="guessed", input=1, usd=0.5, source="estimated"),
        span(**listed),
        span(task="2", run="r", **listed),
        span({"taskcost.run.calls": 3}, task="2", run="r", kind="run"),
    )
    books.judge("7", "accepted")
    with books.processor.ledger.writing() as session:
        forward_queue.add(session, [b"stuck"])
        session.run("UPDATE forward_queue SET queued_ns = $then", then=NOW - HOUR)
    found = findings(books)
    assert [(each["check"], each["count"], each.get("usd")) for each in found] == [
        ("unpriced", 2, None),
        ("unpriced", 1, None),
        ("estimated", 1, 2.5),
        ("estimated", 1, 0.5),
        ("unattributed", 1, 2.5),
        ("unmatched", 1, None),
        ("incomplete", 1, None),
        ("forwarder", 1, None),
    ]
    assert [each["examples"][0].get("model") for each in found[:4]] == ["unheard-of", "silent", "gpt-4o", "guessed"]
    assert found[5]["examples"] == [{"task_id": "7", "similar_task": "007"}]
    assert found[6]["missing_calls"] == 2
    assert len({each["remedy"] for each in found}) == len(found)


def test_an_undelivered_spool_is_found_and_its_remedy_works(serve, tmp_path, monkeypatch):
    port = free_port()
    monkeypatch.setattr(spool, "_SENDING_SECONDS", 0)
    monkeypatch.setenv("TASKCOST_SPOOL", str(tmp_path / "spool"))
    monkeypatch.setenv("TASKCOST_ENDPOINT", f"http://127.0.0.1:{port}")
    crash = "import os, taskcost; taskcost.instrument(); taskcost.outcome('1', 'escalated', presented_at='2026-12-01')"
    subprocess.run([sys.executable, "-c", f"{crash}; os._exit(0)"], check=True, timeout=120)
    with pytest.raises(UserError, match=r"no processor answers.*Undelivered files wait in the spool"):
        command("doctor")
    served = serve(port=port)
    (found,) = command("doctor", "--json", exit_code=3)["findings"]
    assert found["check"] == "spool"
    command("doctor", "--ignore=spool")
    remedy = found["remedy"].partition("run: python")[2]
    subprocess.run(sys.executable + remedy, shell=True, check=True, env=os.environ, timeout=120)
    assert command("doctor", "--json")["findings"] == []
    assert served.task("1")["status"] == "escalated"
