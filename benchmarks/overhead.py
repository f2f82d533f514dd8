"""The CPU that taskcost adds to a model call, beside four other instrumentors, as Markdown.

Each contender has a process of its own, in one environment. They take turns, so a change in the machine's speed falls
on all alike. In its turn a contender times a block of calls with its patches on and one with them off; a figure is
the median of the differences in process CPU time, background threads included. taskcost prices every call, in an open
task. A run stops if a contender fails to record a call's usage. Nothing but the first run's install leaves loopback.
"""

import argparse
import compileall
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))

from sdk.contenders import ENVIRONMENT, PEER_PACKAGES  # noqa: E402

PARTS = ("stubbed", "exporting", "memory", "modes")
# The peers run on this environment's versions of these, whatever they pin.
SHARED_PACKAGES = (
    "openai",
    "anthropic",
    "opentelemetry-api",
    "opentelemetry-sdk",
    "opentelemetry-semantic-conventions",
    "opentelemetry-instrumentation",
    "opentelemetry-exporter-otlp-proto-http",
    "genai-prices",
    "wrapt",
)
TWICE = "taskcost, and its spans by OTLP too"


class Effort(NamedTuple):
    stubbed_rounds: int
    exporting_rounds: int
    mode_rounds: int
    scale: float  # of the number of calls in a block
    memory_calls: int


FULL, QUICK = Effort(15, 7, 3, 1, 1_000_000), Effort(3, 3, 2, 0.2, 20_000)
STUBBED_CALLS = {"small": 300, "large": 100, "stream": 20}
# Each block ends with an export, so one is about half a second of calls: taskcost sends once a second when left alone.
EXPORTING_CALLS = {"small": 400, "large": 150, "stream": 25}
SECONDS_PER_MODE_BLOCK = 0.05


def install_peers(folder):
    """Returns the environment's Python. uv can override openlit's pins, which pip cannot."""
    python, stamp = folder / "bin" / "python", folder / "pins.txt"
    pins = "".join(f"{name}=={metadata.version(name)}\n" for name in SHARED_PACKAGES)
    if not stamp.exists() or stamp.read_text() != pins:
        progress(f"installing the peers in {folder}")
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
        (overrides := folder / "overrides.txt").write_text(pins)
        packages = sum(PEER_PACKAGES.values(), SHARED_PACKAGES)
        options = ["--python", python, "--compile-bytecode", "--override", overrides, "--editable", ROOT]
        subprocess.run([*uv, "pip", "install", *options, *packages], check=True)
        overrides.rename(stamp)
    return python


@contextmanager
def process(python, module, *arguments, deliver_to="none"):
    """Yields a function that sends its arguments, if any, to a module of `sdk`, and returns the next answer."""
    ours = ("TASKCOST_", "OTEL_", "OPENAI_", "ANTHROPIC_", "AWS_", "GOOGLE_", "GEMINI_", "LITELLM_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)} | ENVIRONMENT
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT / "benchmarks"), str(ROOT / "tests")])
    command = [python, "-m", f"sdk.{module}", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as spool:
        environment |= {"TASKCOST_ENDPOINT": deliver_to, "TASKCOST_SPOOL": spool}
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as child:

            def ask(*question):
                if question:
                    print(json.dumps(question), file=child.stdin, flush=True)
                return json.loads(child.stdout.readline() or sys.exit(f"{module} {arguments} stopped; see above"))

            yield ask


def contest(processes, rounds, calls, scale):
    """Returns each contender's start-up time, and its (plain, added) microseconds in each round of each workload."""
    with ExitStack() as running:
        asks, start_up = {}, {}
        for name, starting in processes.items():
            asks[name] = running.enter_context(starting)
            ready = asks[name]()
            start_up[name] = ready["start_up_ms"]
        results = {name: {workload: [] for workload in ready["workloads"]} for name in asks}
        for number in range(rounds):
            for workload in ready["workloads"]:
                count = max(2, round(calls[workload.split()[-1]] * scale))
                for name, ask in asks.items():
                    results[name][workload].append(ask(workload, count, (number % 2 == 0, number % 2 == 1)))
    return start_up, results


def print_contest(title, results):
    workloads = list(results["taskcost"])
    added = {name: [median(own[workload], 1) for workload in workloads] for name, own in results.items()}
    best = [min(column) for column in zip(*(added[peer] for peer in PEER_PACKAGES), strict=True)]
    plain = [median([pair for own in results.values() for pair in own[workload]], 0) for workload in workloads]
    rows = [[name, *(f"{value:,.0f}" for value in row)] for name, row in ({"the SDK alone": plain} | added).items()]
    for name in [name for name in added if name not in PEER_PACKAGES]:
        rows.append([f"**{name} / best peer**", *(f"**{a / b:.2f}**" for a, b in zip(added[name], best, strict=True))])
    print_table(title, ["", *workloads], rows)


def median(pairs, index):
    return statistics.median(pair[index] for pair in pairs)


def print_table(title, head, rows):
    lines = [head, ["---", *["--:"] * (len(head) - 1)], *rows]
    print(f"\n### {title}\n", *("| " + " | ".join(line) + " |" for line in lines), sep="\n", flush=True)


def progress(message):
    print(f"[{message}]", file=sys.stderr, flush=True)


def stubbed(python, url, effort):
    processes = {name: process(python, "contest", name, "stubbed") for name in ("taskcost", *PEER_PACKAGES)}
    _, results = contest(processes, effort.stubbed_rounds, STUBBED_CALLS, effort.scale)
    print_contest("Added µs per call: request layer stubbed, spans made and discarded, delivery off", results)


def exporting(python, url, effort):
    """taskcost makes its span on the application's tracer here too, and delivers its own record besides."""
    processes = {
        "taskcost": process(python, "contest", "taskcost", "whole", deliver_to=url),
        TWICE: process(python, "contest", "taskcost", "whole", url, deliver_to=url),
    } | {name: process(python, "contest", name, "whole", url) for name in PEER_PACKAGES}
    start_up, results = contest(processes, effort.exporting_rounds, EXPORTING_CALLS, effort.scale)
    print_contest("Added µs per call: whole SDK, exporting to a loopback receiver", results)
    del start_up[TWICE]
    rows = [[name, f"{spent:,.0f}"] for name, spent in start_up.items()]
    print_table("Import and instrument, on top of the provider and OpenTelemetry SDKs", ["", "CPU ms"], rows)


def memory(python, url, effort):
    with process(sys.executable, "memory", effort.memory_calls, deliver_to=url) as ask:
        megabytes = ask()
    head = ["After calls", *(f"{int(calls):,}" for calls in megabytes)]
    print_table("Peak memory, with delivery on", head, [["MB", *(f"{size:.1f}" for size in megabytes.values())]])


def modes(python, url, effort):
    with process(sys.executable, "modes", url, effort.mode_rounds, SECONDS_PER_MODE_BLOCK * effort.scale) as ask:
        results = ask()
    rows = []
    for name, pairs in results.items():
        plain, added, each = median(pairs, 0), median(pairs, 1), [pair[1] for pair in pairs]
        spread = f"{min(each):,.0f} to {max(each):,.0f}"
        rows.append([name, f"{plain:,.0f}", f"{added:,.0f}", spread, f"{added / plain:.0%}"])
    title = "taskcost alone, µs per call: whole SDK over loopback, delivery off, 200 chunks a stream"
    print_table(title, ["", "The SDK alone", "Added", "Range of the rounds", "Share"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="a few short rounds: shows that it runs, and little else")
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part alone; may be repeated")
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv" / "peers", help="where the peers are installed")
    options = parser.parse_args()
    parts = [part for part in (stubbed, exporting, memory, modes) if part.__name__ in (options.only or PARTS)]
    versions = {name: metadata.version(name) for name in SHARED_PACKAGES}
    python = None
    for package in ("semconv", "instrumentation"):  # as an install does, and as is done for the peers
        compileall.compile_dir(ROOT / package, quiet=1)
    if stubbed in parts or exporting in parts:
        python = install_peers(options.peers.resolve())
        folders = [str(folder) for folder in options.peers.glob("lib/*/site-packages")]
        installed = {found.name: found.version for found in metadata.distributions(path=folders)}
        versions |= {name: installed[name] for names in PEER_PACKAGES.values() for name in names}
    print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores;", end=" ")
    print(", ".join(f"{name} {version}" for name, version in versions.items()))
    with process(sys.executable, "loopback") as ask:
        url = ask()
        for part in parts:
            progress(part.__name__)
            part(python, url, QUICK if options.quick else FULL)


if __name__ == "__main__":
    main()
