"""Fills a ledger with tasks of ten calls through a real processor, and times each route and command on it.

A time is the median of three, in seconds of wall time, on a ledger of 1,000 tasks and on the full one.
"""

import argparse
import statistics
import tempfile
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path

from processor.harness import PROTOBUF, Processor, post_all, postgres, print_head, print_row, processor, spent_on
from processor.workload import Shape, requests, task_id

from support.serving import taskcost

ROUTES = (
    "/api/report",
    "/api/report?by=variant",
    "/api/report?by=model",
    "/api/report?by=tag:team,day",
    f"/api/tasks/{task_id(777)}",
    "/api/compare?baseline=cap-20&candidate=cap-08",
    "/api/whatif?steps=8",
    "/api/whatif?steps=4..20:2",
    "/api/whatif?usd=0.25",
    "/api/tail",
    "/api/repricings",
    "/",
    "/metrics",
)
COMMANDS = (
    "--help",
    "report",
    "report --html page.html",
    f"show {task_id(777)}",
    "compare cap-20 cap-08",
    "tail",
    "whatif --steps 8",
    "spend",
    "doctor",
    f"outcome {task_id(777)} accepted",
)
# The history ends 16 hours ago, so its last 30 hours hold a tenth of the calls.
LONG_COMMANDS = (
    "export task --output task.csv",
    "export calls --since 30h --output calls.parquet",
    "reprice --since 30h --dry-run",
)
_SLICES = 10


def seconds(work: Callable[[], object], times: int = 3) -> float:
    lengths = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        lengths.append(time.perf_counter() - start)
    return statistics.median(lengths)


def fill(running: Processor, tasks: int, cascades: bool) -> list[float]:
    """Returns the spans for each CPU-second in each tenth of the history."""
    rates, step = [], tasks // _SLICES
    for first in range(0, tasks, step):
        shape = Shape(step, cascades=cascades, first_task=first, tasks_in_all=tasks)

        def send(shape: Shape = shape) -> None:
            post_all(f"{running.url}/v1/traces", requests(shape), PROTOBUF, 10)
            running.rolled_up()

        rates.append(shape.spans / max(spent_on(send, running.pids).cpu, 0.01))
    return rates


def measure(engine: str, tasks: int, cascades: bool) -> dict[str, str]:
    with processor(engine, "--escalation-usd=6.40") as running, tempfile.TemporaryDirectory() as folder:

        def command(line: str) -> None:
            result = taskcost(*line.split(), env={"TASKCOST_ENDPOINT": running.url}, cwd=folder, timeout=1800)
            assert result.returncode == 0 or (line == "doctor" and not result.stderr), result.stderr

        def get(route: str) -> None:
            urllib.request.urlopen(running.url + route).read()

        def import_outcomes() -> None:
            command("outcomes import outcomes.csv")
            running.rolled_up()

        rates = fill(running, tasks, cascades)
        verdicts = ("accepted",) * 17 + ("escalated", "escalated", "rejected", "accepted")
        at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        lines = (f"{task_id(number)},{verdicts[number % len(verdicts)]},{at}\n" for number in range(tasks))
        Path(folder, "outcomes.csv").write_text("task_id,outcome,at\n" + "".join(lines))
        on_disk = running.bytes_on_disk()
        times = {"`taskcost outcomes import`, one for each task": seconds(import_outcomes, 1)}
        assert running.report()["total"]["calls"] == 10 * tasks
        times |= {f"`GET {route}`": seconds(partial(get, route)) for route in ROUTES}
        times |= {f"`taskcost {line}`": seconds(partial(command, line)) for line in COMMANDS}
        megabytes = running.peak_megabytes()
        times |= {f"`taskcost {line}`": seconds(partial(command, line), 1) for line in LONG_COMMANDS}
        Path(folder, "spans.pb").write_bytes(
            b"".join(requests(Shape(1000, first_task=tasks, tasks_in_all=tasks + 1000)))
        )
        times["`taskcost ingest`, 12,000 new spans"] = seconds(partial(command, "ingest spans.pb"), 1)
        if running.database is None:
            running.stop()
            with postgres() as target:
                migrate = f"migrate --store {running.store} --to {target.url}"
                times["`taskcost migrate`"] = seconds(partial(command, migrate), 1)
        return {
            "Spans a CPU-second, first tenth": f"{rates[0]:,.0f}",
            "Spans a CPU-second, last tenth": f"{rates[-1]:,.0f}",
            "Bytes on disk for each call": f"{on_disk / tasks / 10:,.0f}",
            "Processor's peak MB": f"{megabytes:,.0f}",
            **{name: f"{length:.3f}" if length < 1 else f"{length:.1f}" for name, length in times.items()},
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000, help="in DuckDB; 0 leaves it out")
    parser.add_argument("--postgres-tasks", type=int, default=1_000_000, help="in PostgreSQL; 0 leaves it out")
    parser.add_argument("--cascades", action="store_true", help="put every call in a cascade")
    options = parser.parse_args()
    sizes = {"DuckDB": options.tasks, "PostgreSQL": options.postgres_tasks}
    columns = {
        f"{engine}, {tasks:,} tasks": measure(engine, tasks, options.cascades)
        for engine, most in sizes.items()
        if most
        for tasks in (1000, most)
    }
    print_head("A full ledger", "", *columns)
    for name in next(iter(columns.values())):
        print_row(name, *(column.get(name, "") for column in columns.values()))


if __name__ == "__main__":
    main()
