"""One contender's process. It times a block of calls with and without its patches each time that it is asked.

python -m sdk.contest NAME stubbed|whole [URL to export spans to]
"""

import gc
import json
import os
import sys
import time
from contextlib import nullcontext

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from sdk.contenders import INSTRUMENT
from sdk.timing import Tally, microseconds_per_call
from sdk.workloads import workloads


class Switch:
    """Finds a contender's patches by what it changes in the SDKs' classes, so that all are switched alike."""

    def __init__(self):
        modules = [module for name, module in sys.modules.items() if name.startswith(("openai.", "anthropic."))]
        classes = {value for module in modules for value in vars(module).values() if issubclass(type(value), type)}
        self._before = {
            kind: dict(vars(kind)) for kind in classes if kind.__module__.startswith(("openai", "anthropic"))
        }

    def find_patches(self):
        self._patches = [
            (kind, name, before.get(name), patched)
            for kind, before in self._before.items()
            for name, patched in vars(kind).items()
            if before.get(name) is not patched and not name.startswith("_abc")
        ]

    def turn(self, on):
        for kind, name, plain, patched in self._patches:
            if on or plain is not None:
                setattr(kind, name, patched if on else plain)
            elif name in vars(kind):  # a patch of an inherited method
                delattr(kind, name)


def main(name, mode, export_to=None):
    calls, switch, tracer_provider = workloads(stubbed=mode == "stubbed"), Switch(), TracerProvider()
    trace.set_tracer_provider(tracer_provider)
    started = time.process_time()
    INSTRUMENT[name](tracer_provider)
    start_up_ms = (time.process_time() - started) * 1000
    switch.find_patches()
    tally = Tally(tracer_provider, export_to and _otlp_exporter(export_to))
    taskcost = sys.modules.get("taskcost")

    def flush():
        tracer_provider.force_flush()
        if taskcost and os.environ["TASKCOST_ENDPOINT"] != "none" and not taskcost.flush():
            raise SystemExit("taskcost did not deliver its records")

    with taskcost.task("T-1", type="benchmark") if taskcost else nullcontext():
        for call in calls.values():
            call()
        flush()
        tally.spans = 0
        gc.collect()
        gc.freeze()  # else a full collection of the SDKs' modules lands on some block by chance
        print(json.dumps({"start_up_ms": start_up_ms, "workloads": list(calls)}), flush=True)
        for line in sys.stdin:
            workload, count, order = json.loads(line)
            spent = {}
            for on in order:
                switch.turn(on)
                spent[on] = microseconds_per_call(calls[workload], count, flush if on else lambda: None)
                tracer_provider.force_flush()
                tally.check(f"{name}, {workload}", count + 1 if on else 0)
            print(json.dumps([spent[False], spent[True] - spent[False]]), flush=True)


def _otlp_exporter(url):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter(f"{url}/v1/traces")


if __name__ == "__main__":
    main(*sys.argv[1:])
