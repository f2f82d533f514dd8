"""What a first user meets: every command says what to do next."""

import pytest
import typer.main

from support.needs import free_port
from support.otlp import span
from support.serving import Serving, taskcost
from taskcost_processor.cli import app

READERS = ["report", "compare a b", "tail", "whatif --steps 4", "spend", "export task", "reprice", "doctor"]
COMMANDS = typer.main.get_command(app).commands


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    served = Serving(tmp_path_factory.mktemp("newcomer") / "empty.duckdb")
    yield served
    served.kill()


@pytest.mark.parametrize("command", [*READERS, "show T-1", "outcome T-1 accepted"])
def test_with_no_processor_a_command_says_to_start_one(command):
    ran = taskcost(*command.split(), "--endpoint", f"http://127.0.0.1:{free_port()}")
    assert (ran.returncode, ran.stderr.count("\n")) == (1, 1)
    assert "taskcost serve" in ran.stderr


@pytest.mark.parametrize("command", READERS)
def test_on_an_empty_ledger_a_command_says_where_to_look(command, empty, tmp_path):
    ran = taskcost(*command.split(), "--endpoint", empty.url, env={"TASKCOST_SPOOL": str(tmp_path)})
    assert "further back with --since" in " ".join((ran.stdout + ran.stderr).split())


def test_a_ledger_with_calls_is_not_called_empty(serve, tmp_path):
    served = serve()
    served.send(span(task="T-1", model="gpt-4o", input=1000, output=100))
    for command in ("export calls", "reprice", "doctor --ignore=spool,incomplete"):
        ran = taskcost(*command.split(), "--endpoint", served.url)
        assert ran.returncode == 0, ran.stderr
        assert "Nothing was recorded" not in ran.stdout + ran.stderr


def test_a_mistyped_option_is_answered_with_the_right_one():
    ran = taskcost("report", "--sinc", "1d")
    assert ran.returncode == 2
    assert "--since" in ran.stderr


def test_the_help_says_where_to_start_and_explains_every_argument():
    shown = " ".join(taskcost("--help").stdout.split())
    assert "Start with `taskcost demo`" in shown
    assert "Replay history under a cap. " in shown  # whole, where a longer summary would be cut
    unexplained = [(name, each.name) for name, command in COMMANDS.items() for each in command.params if not each.help]
    assert unexplained == []
