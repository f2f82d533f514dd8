"""Each gets one line that names the cause and the remedy, and loses nothing."""

import duckdb
import pytest

from support.needs import free_port
from support.serving import taskcost


def refusal(*arguments, **options):
    result = taskcost(*arguments, **options)
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    return line


def test_a_port_in_use_and_a_locked_store(serve, tmp_path):
    running = serve()
    other = ["serve", "--store", tmp_path / "other.duckdb", "--http", f"127.0.0.1:{running.port}"]
    assert "--http" in refusal(*other, env={"TASKCOST_GRPC": "127.0.0.1:0"})
    assert "locked by another process" in refusal("report", "--store", running.store)


@pytest.mark.parametrize("name", ["notes.txt", "tickets.csv", "other.duckdb"])
def test_a_store_that_is_not_ours_is_left_as_it_is(tmp_path, name):
    path = tmp_path / name
    if name.endswith(".duckdb"):
        duckdb.connect(str(path)).execute("CREATE TABLE customers (id INT)").close()
    else:
        path.write_text("id,status\n1,solved\n")
    before = path.read_bytes()
    assert "not a taskcost ledger" in refusal("serve", "--store", path)
    assert path.read_bytes() == before


def test_a_malformed_price_file(tmp_path):
    (tmp_path / "prices.toml").write_text('[models."m"]\ninptu = 1\n')
    line = refusal("serve", cwd=tmp_path, env={"TASKCOST_PRICES": "prices.toml"})
    assert "did you mean 'input'" in line
    assert not (tmp_path / "taskcost.duckdb").exists()


def test_an_unknown_verdict_and_a_negative_cost(tmp_path):
    store = ["--store", tmp_path / "ledger.duckdb"]
    assert "use accepted, rejected or escalated" in refusal("outcome", "T-1", "solved", *store)
    assert "usd must be a number of dollars from 0" in refusal("outcome", "T-1", "escalated", "--usd=-1", *store)


def test_no_processor_and_no_ledger(tmp_path):
    assert "taskcost serve" in refusal("report", "--endpoint", f"http://127.0.0.1:{free_port()}")
    assert "there is no ledger" in refusal("report", "--store", tmp_path / "typo.duckdb")
