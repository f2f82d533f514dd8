"""A PostgreSQL that is set up wrongly, has failed over, or is held by another processor."""

import urllib.error
import urllib.request
import uuid

import psycopg
import pytest

from support.books import Books
from support.needs import eventually
from support.otlp import span
from support.serving import taskcost
from taskcost_processor.errors import StoreUnavailable, UserError
from taskcost_processor.ledger import postgres as engine
from taskcost_processor.ledger.store import Ledger

TAKE_TURN = "SELECT pg_advisory_xact_lock(hashtext('taskcost'), hashtext(current_schema()))"


@pytest.fixture
def admin(postgres):
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def role(admin):
    name = f"role_{uuid.uuid4().hex}"
    admin.execute(f"CREATE ROLE {name} LOGIN")
    return name


@pytest.mark.parametrize("password", ["hunter2", "hunter2/x+y", "1/hunter2", "a?hunter2", "a@hunter2", "%hunter2"])
def test_a_password_is_never_printed(postgres, password):
    # Should the user's name be misread as the host, that is still this machine.
    with pytest.raises(UserError) as refused:
        Ledger(postgres.url.replace("tester", f"localhost:{password}"))
    assert "hunter2" not in str(refused.value)


def test_a_connection_string_is_not_taken_for_a_file(tmp_path):
    result = taskcost("serve", "--store=host=127.0.0.1 password=x", "--http=127.0.0.1:0", "--grpc=none", cwd=tmp_path)
    assert ("postgresql:// URL" in result.stderr, list(tmp_path.iterdir())) == (True, [])


def test_missing_rights_or_schema_get_one_line_with_the_remedy(postgres, role):
    stores = {"GRANT": postgres.url.replace("tester", role), "CREATE SCHEMA": postgres.new_store() + "_absent"}
    for remedy, store in stores.items():
        logged = taskcost("serve", "--store", store, "--http=127.0.0.1:0", "--grpc=none").stderr
        assert (remedy in logged, logged.count("\n")) == (True, 1), logged


def test_a_processor_goes_on_storing_while_another_keeps_its_turn(postgres, admin, serve):
    running = serve(store=postgres.new_store())
    with psycopg.connect(running.store) as frozen:
        frozen.execute(TAKE_TURN)
        running.send(span(task="T", usd=1.0))
        waiting = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
        (before,) = eventually(lambda: admin.execute(waiting.replace("1", "waitstart")).fetchone(), 60)
        running.send(span(task="T", usd=2.0))
        assert admin.execute(f"{waiting} AND waitstart = %s", [before]).fetchone()
    assert running.task("T")["usd"] == 3


def test_a_turn_is_neither_awaited_nor_kept_for_ever(postgres, monkeypatch):
    monkeypatch.setattr(engine, "_TURN_WAIT", "50ms")
    books = Books(postgres.new_store())
    with psycopg.connect(books.store) as frozen, pytest.raises(StoreUnavailable, match="Another processor"):
        frozen.execute(TAKE_TURN)
        books.send(span(task="T", usd=1.0))
        books.total()
    monkeypatch.setattr(engine, "_TURN_IDLE", "50ms")
    silent = books.processor.ledger.engine.writing()
    with psycopg.connect(books.store) as other, pytest.raises(StoreUnavailable), silent:
        other.execute(TAKE_TURN)
    monkeypatch.undo()
    assert books.total()["usd"] == 1
    books.processor.close()


def test_health_fails_while_writes_do_and_recovers_without_traffic(postgres, admin, role, serve):
    def health():
        try:
            return urllib.request.urlopen(f"{running.url}/healthz").status
        except urllib.error.HTTPError as error:
            return error.code

    def set_read_only(value):
        admin.execute(f"ALTER ROLE {role} SET default_transaction_read_only = {value}")
        admin.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = %s", [role])

    admin.execute(f"ALTER ROLE {role} SUPERUSER")
    running = serve(store=postgres.new_store().replace("tester", role))
    set_read_only("on")
    with pytest.raises(urllib.error.HTTPError, match="503"):
        running.send(span(task="T", usd=1.0))
    assert health() == 503
    set_read_only("off")
    eventually(lambda: health() == 200, 60)
