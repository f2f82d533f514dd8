"""Synthetic traffic shaped like the SDK's, made fast enough for ten million calls.

One span of each kind is serialised with markers where its values go, and NumPy fills in many copies at once.
"""

import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span

SECOND = 10**9
_TASKS_AT_ONCE = 16
_MODELS = (b"claude-sonnet-4-6", b"claude-sonnet-4-5")
_RATES = {"input": 3000, "cache_write": 3750, "cache_read": 300, "output": 15000}  # billionths of a dollar a token
_CASCADE, _LADDER = "taskcost.control.cascade.", b" > ".join(_MODELS).decode()
_ACCEPTED = {"model": _MODELS[0].decode(), "result": "accepted", "escalated": False}
_ESCALATED = {"model": _MODELS[1].decode(), "result": "top", "escalated": True, "why": "validator"}


@dataclass(frozen=True)
class Shape:
    tasks: int
    calls: int = 10  # in each task
    branches: int = 0  # in each task
    tag_values: int = 5
    prompt_bytes: int = 0
    foreign: bool = False  # another library's spans: no cost, no record id, and the task id only on an ancestor
    cascades: bool = False  # every call is in a cascade, and one step in four goes on to the top model
    first_task: int = 0
    tasks_in_all: int = 0  # where this is one slice of a longer history

    @property
    def spans(self) -> int:
        return self.tasks * (self.calls + 2 + (self.calls - self.calls // 5) * self.cascades)


def task_id(number: int) -> str:
    return f"T-{number:08d}"


def requests(shape: Shape, size: int = 512) -> Iterator[bytes]:
    spans = _spans(shape)
    scope = ScopeSpans(scope={"name": "other-library" if shape.foreign else "taskcost"}).SerializeToString()
    service = {"key": "service.name", "value": {"string_value": "agent"}}
    resource = ResourceSpans(resource={"attributes": [service]}).SerializeToString()
    while batch := b"".join(islice(spans, size)):
        yield _delimited(1, resource + _delimited(2, scope + batch))


def _delimited(field: int, payload: bytes) -> bytes:
    head, length = bytearray([field << 3 | 2]), len(payload)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length]) + payload


_NOW = time.time_ns()


def _spans(shape: Shape) -> Iterator[bytes]:
    """In order of their ends, with several tasks under way at once. The history covers six days."""
    chance = np.random.default_rng(shape.first_task)
    spacing = 6 * 86400 * SECOND // (shape.tasks_in_all or shape.tasks)
    length = min(spacing * _TASKS_AT_ONCE, 60 * shape.calls * SECOND, 12 * 3600 * SECOND)
    step = max(1, 20_000 // shape.calls)
    for first in range(shape.first_task, shape.first_task + shape.tasks, step):
        numbers = np.arange(first, min(first + step, shape.first_task + shape.tasks))
        starts = _NOW - 160 * 3600 * SECOND + numbers * spacing + chance.integers(0, 1000, len(numbers))
        ends, spans = _spans_of_tasks(shape, numbers, starts, length, chance)
        yield from (spans[index] for index in np.argsort(ends, kind="stable"))


def _spans_of_tasks(shape: Shape, numbers: Any, starts: Any, length: int, chance: Any) -> tuple[Any, list[bytes]]:
    def noise(count: int, width: int) -> Any:
        return chance.integers(0, 256, (count, width), np.uint8)

    def hexadecimal(count: int, width: int) -> Any:
        return np.frombuffer(noise(count, width // 2).tobytes().hex().encode(), np.uint8).reshape(count, width)

    def texts(values: list[str]) -> Any:
        return np.frombuffer("".join(values).encode(), np.uint8).reshape(len(values), -1)

    tasks, calls = len(numbers), len(numbers) * shape.calls
    task = {
        "taskcost.task.id": texts([task_id(number) for number in numbers]),
        "taskcost.task.type": texts([("address", "refunds", "damaged")[number % 3] for number in numbers]),
        "taskcost.task.variant": texts([("cap-20", "cap-08")[number % 2] for number in numbers]),
        "taskcost.task.value": np.round(chance.lognormal(3.5, 1, tasks)),
        "taskcost.tag.team": texts([f"team-{number % shape.tag_values:06d}" for number in numbers]),
    }
    run = {"taskcost.run.id": hexadecimal(tasks, 16), "taskcost.run.attempt": 1}
    trace, task_span, run_span = noise(tasks, 16), noise(tasks, 8), noise(tasks, 8)

    owner, position = np.repeat(np.arange(tasks), shape.calls), np.tile(np.arange(shape.calls), tasks)
    slot = length // shape.calls
    call_starts = starts[owner] + position * slot + chance.integers(1, slot // 4, calls)
    call_ends = call_starts + chance.integers(slot // 10, slot // 2, calls)
    tokens = {
        "input": chance.integers(10, 2000, calls),
        "cache_write": chance.integers(0, 3000, calls),
        "cache_read": chance.integers(1000, 60_000, calls),
        "output": np.minimum(chance.lognormal(5.5, 0.8, calls).astype(np.int64) + 1, 8000),
    }
    model = np.frombuffer(b"".join(_MODELS), np.uint8).reshape(2, -1)[(position % 5 == 4).astype(int)]
    call = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": model,
        "gen_ai.response.model": model,
        "gen_ai.response.id": hexadecimal(calls, 28),
        "gen_ai.usage.input_tokens": tokens["input"] + tokens["cache_write"] + tokens["cache_read"],
        "gen_ai.usage.cache_write.input_tokens": tokens["cache_write"],
        "gen_ai.usage.cache_read.input_tokens": tokens["cache_read"],
        "gen_ai.usage.output_tokens": tokens["output"],
        **({"gen_ai.input.messages": "p" * shape.prompt_bytes} if shape.prompt_bytes else {}),
    }
    of_run, of_task = {}, task
    if not shape.foreign:
        costs = {kind: tokens[kind] * rate for kind, rate in _RATES.items()}
        call |= {f"taskcost.cost.{kind}_usd": cost / 1e9 for kind, cost in costs.items()}
        call |= {"taskcost.cost.usd": sum(costs.values()) / 1e9, "taskcost.cost.source": "listed"}
        call |= {"taskcost.kind": "call", "taskcost.call.role": "agent", "taskcost.record.id": hexadecimal(calls, 32)}
        call |= {name: value if isinstance(value, int) else value[owner] for name, value in (task | run).items()}
        if shape.branches:
            branch_ids = hexadecimal(tasks * shape.branches, 16)[owner * shape.branches + position % shape.branches]
            call |= {"taskcost.run.parent_id": call["taskcost.run.id"], "taskcost.run.id": branch_ids}
        of_run = task | run | {"taskcost.kind": "run", "taskcost.record.id": hexadecimal(tasks, 32)}
        of_run |= {"taskcost.run.ended_reason": "completed", "taskcost.run.calls": shape.calls}
        of_task = task | {"taskcost.kind": "task", "taskcost.record.id": hexadecimal(tasks, 32)}
    ends, step_ends, steps = starts + length, [], []
    if shape.cascades:
        paths = [f'[["reply","{_LADDER}",{top}]]' for top in ("false", "true ")]
        call[f"{_CASCADE}path"] = texts(paths)[(position % 5 == 4).astype(int)]
        first_usd = np.array([float(f"{usd:.3g}") for usd in call["taskcost.cost.usd"]])
        for told, chosen in ((_ACCEPTED, position % 5 < 3), (_ESCALATED, position % 5 == 3)):
            count, of = int(chosen.sum()), owner[chosen]
            step = {name: value if isinstance(value, int) else value[of] for name, value in (task | run).items()}
            step |= {"taskcost.kind": "task", "taskcost.record.id": hexadecimal(count, 32)}
            told = {"name": "reply", "models": _LADDER, **told, "first_usd": first_usd[chosen]}
            step |= {_CASCADE + name: value for name, value in told.items()}
            step_ends.append(call_ends[chosen] + 1)
            steps += _filled(trace[of], noise(count, 8), run_span[of], call_starts[chosen], step_ends[-1], step)
    return np.concatenate([*step_ends, call_ends, ends - 1, ends]), [
        *steps,
        *_filled(trace[owner], noise(calls, 8), run_span[owner], call_starts, call_ends, call),
        *_filled(trace, run_span, task_span, starts + 1, ends - 1, of_run),
        *_filled(trace, task_span, None, starts, ends, of_task),
    ]


def _filled(trace: Any, span: Any, parent: Any, starts: Any, ends: Any, attributes: dict[str, Any]) -> list[bytes]:
    holes: list[tuple[bytes, Any]] = []

    def hole(values: Any) -> bytes:
        rows = values if values.ndim == 2 else values.view(np.uint8).reshape(-1, 8)
        holes.append(((b"~%c" % (65 + len(holes))).ljust(rows.shape[1], b"?"), rows))
        return holes[-1][0]

    template = Span(name="span", trace_id=hole(trace), span_id=hole(span))
    template.parent_span_id = b"" if parent is None else hole(parent)
    template.start_time_unix_nano = int.from_bytes(hole(starts), "little")
    template.end_time_unix_nano = int.from_bytes(hole(ends), "little")
    for name, values in attributes.items():
        value = template.attributes.add(key=name).value
        if isinstance(values, str):
            value.string_value = values
        elif isinstance(values, bool):
            value.bool_value = values
        elif isinstance(values, int):
            value.int_value = values
        elif values.ndim == 2:
            value.string_value = hole(values).decode()
        elif values.dtype == float:
            (value.double_value,) = struct.unpack("<d", hole(values))
        else:  # always three bytes of varint, which a decoder accepts for a smaller number too
            value.int_value = 0x1FFF00 + len(holes)
            groups = np.stack([values & 127 | 128, values >> 7 & 127 | 128, values >> 14], axis=1).astype(np.uint8)
            holes.append((bytes([len(holes) | 128, 0xFE, 0x7F]), groups))
    encoded = _delimited(2, template.SerializeToString())
    copies = np.tile(np.frombuffer(encoded, np.uint8), (len(starts), 1))
    for marker, rows in holes:
        assert encoded.count(marker) == 1
        copies[:, encoded.index(marker) : encoded.index(marker) + len(marker)] = rows
    return [row.tobytes() for row in copies]
