"""The demo tells its story with figures that it computes."""

import socket

import pytest

from support.books import Books
from support.decisions import compare
from support.serving import taskcost


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Runs it for a user who has a processor, a ledger and a spool of their own."""
    folder = tmp_path_factory.mktemp("demo")
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        address = f"127.0.0.1:{theirs.getsockname()[1]}"
        settings = {
            "TASKCOST_ENDPOINT": f"http://{address}",
            "TASKCOST_GRPC": address,
            "TASKCOST_STORE": str(folder / "theirs.duckdb"),
            "TASKCOST_SPOOL": str(folder / "their-spool"),
            "ANTHROPIC_BASE_URL": f"http://{address}",
        }
        ran = taskcost("demo", "--keep=kept.duckdb", env=settings, cwd=folder)
        assert (ran.returncode, ran.stderr) == (0, "")
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()
    assert sorted(file.name for file in folder.iterdir()) == ["kept.duckdb", "taskcost-demo.html"]
    books = Books(str(folder / "kept.duckdb"))
    yield ran.stdout, books, folder
    books.processor.close()


def test_the_cap_looks_cheaper_and_is_a_transfer(demo):
    printed, books, folder = demo
    answer = compare(books, "cap-20", "cap-8", pair="ticket", escalation_usd=6.4)
    before, after = answer["baseline"], answer["candidate"]
    assert all(after[name] < before[name] for name in ("usd_per_call", "usd_per_run", "usd_per_task"))
    assert after["usd_per_success"] >= before["usd_per_success"]
    assert answer["loaded_usd_per_success_ratio"]["low"] > 2
    assert all(before["usd_by_work"].values()) and not before["unpriced_calls"]
    assert printed.startswith("SIMULATED") and "Verdict: transfer." in printed
    assert f"${after['loaded_usd_per_success']:.4f}" in printed
    page = (folder / "taskcost-demo.html").read_text()
    assert "(simulated)" in page and "Budget: steps" in page


def test_the_whatif_predicts_the_real_run(demo):
    printed, books, _ = demo
    answer = books.ask("GET", "/api/whatif", steps=8, variant="cap-20", escalation_usd=6.4)
    before, (predicted,) = answer["actual"], answer["caps"]
    real = compare(books, "cap-20", "cap-8", escalation_usd=6.4)["candidate"]
    for name, direction in (("usd", -1), ("successes", -1), ("loaded_usd_per_success", 1)):
        assert direction * (predicted[name] - before[name]) > 0 < direction * (real[name] - before[name])
        assert predicted[name] == pytest.approx(real[name], rel=0.02)
    assert f"${predicted['usd_saved']:.2f}" in printed
