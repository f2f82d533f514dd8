"""Runs the demo through a processor of its own, on a ledger of its own."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import taskcost
from taskcost_demo.world import ESCALATION_USD

_STEP_CAPS = (20, 8)
_TASKCOST = (sys.executable, "-m", "taskcost_processor")


def main() -> None:
    parser = argparse.ArgumentParser("taskcost demo", description="Run a simulated agent under two step caps.")
    parser.add_argument("--tickets", type=int, default=200, help="for each cap (default: %(default)s)")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="keep the demo's ledger in this new file")
    options = parser.parse_args()
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists, and the demo writes only to a ledger of its own")
    _leave_the_users_settings_out()
    from taskcost_demo.week import run_week

    with (
        tempfile.TemporaryDirectory(prefix="taskcost-demo-") as folder,
        _processor(options.keep or Path(folder, "demo.duckdb")) as endpoint,
    ):
        os.environ.update(TASKCOST_ENDPOINT=endpoint, TASKCOST_SPOOL=folder)
        taskcost.instrument()
        print("SIMULATED: real SDKs, list prices and a real processor; made-up tickets, answers and token counts.")
        for cap in _STEP_CAPS:
            print(f"Running {options.tickets} shipping tickets with a cap of {cap} steps...", flush=True)
            asyncio.run(run_week(cap, options.tickets))
        if not taskcost.flush(60):
            sys.exit("taskcost: the demo's processor did not store everything.")
        print(flush=True)
        subprocess.run([*_TASKCOST, "report", "--by", "variant"], check=True)


def _leave_the_users_settings_out() -> None:
    for name in list(os.environ):
        if name.startswith(("TASKCOST_", "OTEL_", "OPENAI_", "ANTHROPIC_")) or name.lower().endswith("_proxy"):
            del os.environ[name]


@contextlib.contextmanager
def _processor(store: Path) -> Iterator[str]:
    command = [*_TASKCOST, "serve", f"--store={store}", "--http=127.0.0.1:0", f"--escalation-usd={ESCALATION_USD}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            first_line = process.stderr.readline()
            if not (listening := re.search(r"listening on (http://[\d.:]+)", first_line)):
                sys.exit(first_line.strip())
            yield listening[1]
        finally:
            process.terminate()


if __name__ == "__main__":
    main()
