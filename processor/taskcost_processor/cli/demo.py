"""Starts the demo, which is a package of its own because it uses both the SDK and the processor."""

import importlib.util
import subprocess
import sys

import typer

from taskcost_processor.cli.app import app
from taskcost_processor.errors import UserError


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []})
def demo(context: typer.Context) -> None:
    """Run a simulated agent under two step caps, and compare them."""
    for package in ("openai", "anthropic", "duckdb"):
        if importlib.util.find_spec(package) is None:
            raise UserError(f"the demo needs {package}, which the `demo` extra brings: pip install 'taskcost[demo]'")
    raise typer.Exit(subprocess.call([sys.executable, "-m", "taskcost_demo", *context.args]))
