"""Runs the demo through a processor of its own, on a ledger of its own."""

import argparse
import asyncio
import contextlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import taskcost

_ESCALATION_USD = 6.40
_PAGE = "taskcost-demo.html"
_TASKCOST = (sys.executable, "-m", "taskcost_processor")


def main() -> None:
    parser = argparse.ArgumentParser("taskcost demo", description="Run a simulated agent under two step caps.")
    parser.add_argument("--tickets", type=int, default=240, help="for each cap (default: %(default)s)")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="keep the demo's ledger in this new file")
    options = parser.parse_args()
    if options.tickets < 1:
        parser.error("--tickets must be 1 or more")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists, and the demo writes only to a ledger of its own")
    _leave_the_users_settings_out()
    with (
        tempfile.TemporaryDirectory(prefix="taskcost-demo-", ignore_cleanup_errors=True) as folder,
        _processor(options.keep.absolute() if options.keep else Path(folder, "demo.duckdb")) as endpoint,
    ):
        os.environ.update(TASKCOST_ENDPOINT=endpoint, TASKCOST_SPOOL=str(Path(folder, "spool")))
        _tell_the_story(options.tickets)


def _tell_the_story(tickets: int) -> None:
    from taskcost_demo.week import DAYS, run_days

    def run(step_cap: int, days_ago: int) -> None:
        asyncio.run(run_days(step_cap, tickets, days_ago))
        if not taskcost.flush(60):
            sys.exit("taskcost: the demo's processor did not store everything.")

    taskcost.instrument()
    print("SIMULATED: real SDKs, list prices and a real processor; made-up tickets, answers, token counts and times.")
    print(f"\n1. An agent handles {tickets:,} shipping tickets, with a budget of 20 steps for each.", flush=True)
    run(20, days_ago=2 * DAYS)
    print("\n2. Someone proposes 8 steps, to save money. History says what that would do.")
    _taskcost("whatif", "--steps", "8")
    print("\n3. The cap ships anyway, and the same tickets run again under it.", flush=True)
    run(8, days_ago=DAYS)
    _taskcost("compare", "cap-20", "cap-8", "--pair", "ticket")
    print("\n4. All of it on one page, to open in a browser.")
    _taskcost("report", "--html", _PAGE, "--pair", "ticket", "--title", "Shipping agent (simulated)")


def _taskcost(*arguments: str) -> None:
    print(f"\n$ taskcost {shlex.join(arguments)}", flush=True)
    if status := subprocess.call([*_TASKCOST, *arguments]):
        sys.exit(status)


def _leave_the_users_settings_out() -> None:
    for name in list(os.environ):
        if name.startswith(("TASKCOST_", "OTEL_", "OPENAI_", "ANTHROPIC_")) or name.lower().endswith("_proxy"):
            del os.environ[name]


@contextlib.contextmanager
def _processor(store: Path) -> Iterator[str]:
    command = [*_TASKCOST, "serve", f"--store={store}", "--http=127.0.0.1:0", f"--escalation-usd={_ESCALATION_USD}"]
    environment = os.environ | {"TASKCOST_GRPC": "127.0.0.1:0"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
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
