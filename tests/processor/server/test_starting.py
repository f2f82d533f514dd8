"""A start that cannot work is refused in one line, and leaves no ledger behind."""

import socket

import pytest

from support.needs import eventually
from support.otlp import HOUR, NOW, span
from support.serving import taskcost
from support.wire import ask, grpc_address
from taskcost_processor.addresses import Address
from taskcost_processor.cli import app
from taskcost_processor.errors import UserError
from taskcost_processor.server.access import Access


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("--http localhost", "HOST:PORT"),
        ("--http http://localhost:4418", "HOST:PORT"),
        ("--grpc 127.0.0.1:70000", "--grpc must be"),
        ("--http 0.0.0.0:0", "needs a token"),
        ("--grpc [::]:0", "needs a token"),
        ("--write-token secret", "different --token"),
        ("--token secret --write-token secret", "different --token"),
        ("--token secreté", "ASCII"),
        ("--tls-cert missing.pem", "both"),
        ("--tls-cert missing.pem --tls-key missing.pem", "PEM"),
        ("--forward localhost:4318", "must be a URL"),
        ("--forward http://name:secret@localhost", "--forward-headers"),
        ("--forward http://localhost --forward-headers secret", "NAME=VALUE"),
        ("--forward http://localhost --forward-headers key=secret%0AHost:", "NAME=VALUE"),
        ("--forward https://localhost --forward-ca missing.pem", "PEM"),
        ("--forward-all", "needs --forward"),
        ("--forward-queue-mb 0", "above 0"),
        ("--metrics-push-headers key=secret", "need --metrics-push"),
        ("--metrics-interval 0s", "above zero"),
        ("--retention 1d", "longer than the window"),
        ("--retention 90", "a number and a unit"),
        ("--trace-url javascript:{trace_id}", "--trace-url"),
    ],
)
def test_a_bad_option(tmp_path, monkeypatch, options, remedy):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
    with pytest.raises(UserError, match=remedy) as refusal:
        app(["serve", "--http=127.0.0.1:0", "--grpc=none", *options.split()], standalone_mode=False)
    assert "secret" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_a_token_admits_any_address_and_a_bare_port_is_loopback():
    with pytest.raises(UserError, match="needs a token"):
        Access("", None, [Address.read("0.0.0.0:4418", "--http")])
    Access("token", None, [Address.read("0.0.0.0:4418", "--http")])
    assert {str(Address.read(text, "--http")) for text in ("4418", ":4418", "localhost:4418")} == {"127.0.0.1:4418"}


def test_a_grpc_port_that_another_processor_has(running, tmp_path):
    result = taskcost("serve", "--http=127.0.0.1:0", f"--grpc={grpc_address(running)}", cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert "in use" in line and "--grpc" in line
    assert not list(tmp_path.iterdir())


def test_retention_is_opt_in_and_a_stop_is_clean(serve):
    keeping = serve("--grpc=none")
    assert "grpc" not in keeping.log
    keeping.send(span(task="old", usd=1.0, start=NOW - 24 * 40 * HOUR), span(task="new", usd=1.0))
    assert keeping.task("old")["usd"] == 1.0
    with socket.create_connection(("127.0.0.1", keeping.port)):
        keeping.stop()
    assert (keeping.process.returncode, len(keeping.log.splitlines())) == (0, 1)
    pruning = serve("--retention=30d", store=keeping.store)
    eventually(lambda: ask(pruning, "GET", "/api/tasks/old").status == 404)
    assert pruning.task("new")["usd"] == 1.0


def test_the_log_names_the_port_that_the_system_chose(serve):
    serving = serve(port=0)
    serving.send(span(task="T-1", usd=0.25, input=1))
    assert serving.task("T-1")["usd"] == 0.25
