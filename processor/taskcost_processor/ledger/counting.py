"""Decides which reports of a call count, and whose task they belong to. Each rule sets or clears its own bit of
`dropped`, from the reports alone, so that it can be applied again whenever another arrives."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter

from taskcost_semconv.times import HOUR

NESTED = 1  # another span in its line of ancestors or descendants stands for it
LOOK_ALIKE = 2  # another library in the trace reported a call with the same times and counts
SAME_RESPONSE = 4  # another library reported the same response
# From here up, an observation gives its task no time and no labels either.
SUPERSEDED = 8  # a better version of the same record has arrived
ONLY_ANCESTOR = 16  # an outcome's span, set on arrival: it is kept for the calls that may lie beneath it
ITEMISED = 32  # a total whose task or run has spend of its own

# The spend on a task's or a run's own span is kept as a call, with one of these as its `tool`.
TOTALS = {"task": "(task total)", "run": "(run total)"}
# How far apart two spans of one trace, or a total and its calls, may start and still be connected.
TRACE_REACH = 48 * HOUR

# What libraries put around a model's name: a provider or region before it, and a date or version after it.
_AROUND_A_NAME = re.compile(r"^(.*/)?([a-z_-]+[.:](?!latest)(?=[a-z]))*|[-@:](latest|preview|\d{3,}|v\d:\d)\b.*")


@dataclass(slots=True, eq=False)
class Report:
    """The columns of an observation that the rules use."""

    id: int
    start_ns: int
    end_ns: int
    trace_id: str
    span_id: int | None
    parent_id: int | None
    response_id: int | None
    kind: str
    library: str | None
    request_model: str | None
    model: str | None
    tool: str | None
    source: str | None
    calls: int
    input_tokens: int
    cache_write_tokens: int
    cache_read_tokens: int
    output_tokens: int
    cost: int
    task_id: str | None
    run_id: str | None
    parent_run_id: str | None
    evaluator: bool | None
    dropped: int

    @property
    def all_input(self) -> int:
        return self.input_tokens + self.cache_write_tokens + self.cache_read_tokens

    @property
    def has_counts(self) -> bool:
        return bool(self.all_input or self.output_tokens)

    @property
    def metered(self) -> bool:
        return bool(self.cost) or self.has_counts

    @property
    def is_total(self) -> bool:
        return self.kind == "call" and self.tool in TOTALS.values()

    @property
    def run(self) -> str:
        return self.run_id or self.trace_id


def settle_versions(versions: list[Report]) -> None:
    """One record as sent at different times: a background reply before and after it finished, or a growing total."""
    exact = [report for report in versions if report.source not in (None, "estimated", "unpriced")]
    best = min(exact, key=_end) if exact and not exact[0].is_total else max(versions, key=_end)
    for report in versions:
        report.dropped = report.dropped & ~SUPERSEDED | SUPERSEDED * (report is not best)
    if first := min((report for report in versions if report.task_id), key=_end, default=None):
        best.task_id, best.run_id, best.evaluator = first.task_id, first.run_id, first.evaluator


def settle_trace(reports: list[Report]) -> None:
    by_id = sorted((report for report in reports if not report.is_total), key=lambda report: report.id)
    spans: dict[int | None, Report] = {report.span_id: report for report in by_id if report.span_id}
    lineage = _Lineage(spans)
    calls = []
    for report in reports:
        report.dropped &= ~(NESTED | LOOK_ALIKE)
        if report.kind in ("call", "tool"):
            _inherit(report, lineage.of(report.parent_id))
            if report.calls and not report.dropped & SUPERSEDED and not report.is_total:
                calls.append(report)
    if len(by_id) < len(reports):
        parents = {span_id: span.parent_id for span_id, span in spans.items()}
        _drop_totals(reports, lambda total: total.span_id, lambda part: _upwards(part.parent_id, parents), NESTED)
    if len(calls) > 1:
        _drop_nested(calls, lineage)
        _drop_twins([call for call in calls if not call.dropped & NESTED], _look_alike, LOOK_ALIKE)


def settle_response(reports: list[Report]) -> None:
    """Reports that share a response id. A host may reuse one, so that alone does not make them one call."""
    for report in reports:
        report.dropped &= ~SAME_RESPONSE
    _drop_twins([report for report in reports if report.calls and not report.dropped], _same_reply, SAME_RESPONSE)


def settle_task(reports: list[Report]) -> None:
    """Spend is part of its task's total and its run's, and of the runs that forked that one, in whatever trace.
    A call that names no run is part of any that was under way."""
    totals = [report for report in reports if report.is_total]
    forks = sorted((report.run, report.parent_run_id) for report in reports if report.parent_run_id)
    parents: dict[str, str | None] = dict(forks)

    def scope(total: Report) -> str | None:
        return total.run if total.tool == TOTALS["run"] else None

    def scopes(part: Report) -> set[str | None]:
        around = {None, *_upwards(part.run, parents)}
        if part.is_total:
            return around - {scope(part)} if scope(part) else set()
        if part.run_id is None:
            around |= {scope(total) for total in totals if total.start_ns <= part.start_ns <= total.end_ns}
        return around

    for report in reports:
        report.dropped &= ~ITEMISED
    _drop_totals(reports, scope, scopes, ITEMISED)


def _drop_totals[Key](
    reports: list[Report], scope: Callable[[Report], Key], scopes: Callable[[Report], Iterable[Key]], reason: int
) -> None:
    """A total gives way to the calls in its scope. Tools and judges may be on top of it, unless they add up to it."""
    within = defaultdict(list)
    for report in reports:
        if report.metered and not report.dropped & (NESTED | SUPERSEDED):
            for key in scopes(report):
                within[key].append(report)
    for total in (report for report in reports if report.is_total):
        parts = [part for part in within[scope(total)] if abs(part.start_ns - total.start_ns) <= TRACE_REACH]
        if any(part.calls and bool(part.evaluator) == bool(total.evaluator) for part in parts) or _is_sum(total, parts):
            total.dropped |= reason


def _upwards[Key](start: Key | None, parents: Mapping[Key, Key | None]) -> set[Key]:
    line = set()
    while start is not None and start not in line:  # parents can form a cycle
        line.add(start)
        start = parents.get(start)
    return line


@dataclass(slots=True)
class _Above:
    """The nearest spans that have each thing, from a span upwards."""

    task: Report | None = None
    run: Report | None = None
    role: Report | None = None
    call: Report | None = None


_NOTHING = _Above()


class _Lineage:
    def __init__(self, spans: dict[int | None, Report]) -> None:
        self._spans = spans
        self._known: dict[int | None, _Above] = {None: _NOTHING}

    def of(self, span_id: int | None) -> _Above:
        path = []
        while span_id not in self._known:
            self._known[span_id] = _NOTHING  # stands for a span that has not arrived, and ends a cycle
            if span := self._spans.get(span_id):
                path.append(span)
                span_id = span.parent_id
        above = self._known[span_id]
        for span in reversed(path):
            above = self._known[span.span_id] = _Above(
                span if span.task_id else above.task,
                span if span.run_id else above.run,
                above.role if span.evaluator is None else span,
                span if span.calls else above.call,
            )
        return above


def _inherit(report: Report, above: _Above) -> None:
    if report.task_id is None and above.task:
        report.task_id = above.task.task_id
    if report.run_id is None and above.run and above.run.task_id in (None, report.task_id):
        report.run_id = above.run.run_id
    if report.evaluator is None and above.role:
        report.evaluator = above.role.evaluator


def _drop_nested(calls: list[Report], lineage: _Lineage) -> None:
    """Ours wins, then the innermost that has usage. An outer span is that call again, or a sum of its children."""
    outer_of = {call: outer for call in calls if (outer := lineage.of(call.parent_id).call) and outer is not call}
    wrappers = {
        outer for call, outer in outer_of.items() if not outer.metered and not _plainly_another_call(call, outer)
    }
    waiting = Counter(outer_of.values())
    below: dict[Report, list[Report]] = defaultdict(list)  # the calls that count, among each one's descendants
    ready = [call for call in calls if not waiting[call]]
    for call in ready:  # grows as it goes, from the innermost outwards
        inner = below.pop(call, [])
        if call.library is not None and (call in wrappers or (inner and _stands_for(call, inner))):
            call.dropped |= NESTED
        elif call.metered or call.library is None:
            inner.append(call)
        if outer := outer_of.get(call):
            shorter, below[outer] = sorted((inner, below[outer]), key=len)
            below[outer] += shorter
            waiting[outer] -= 1
            if not waiting[outer]:
                ready.append(outer)
    # Found before any more are dropped, or the order of `calls` would matter.
    standing = {call: _nearest_standing(call, outer_of) for call in calls if call.library is not None}
    for call, stands in standing.items():
        if stands and (stands.library is None or not call.metered) and not _plainly_another_call(call, stands):
            call.dropped |= NESTED


def _nearest_standing(inner: Report, outer_of: dict[Report, Report]) -> Report | None:
    outer = outer_of.get(inner)
    for _ in range(8):  # libraries that wrap one call are few, and parents can form a cycle
        if outer is None or outer.library is None or (outer.metered and not outer.dropped & NESTED):
            return outer
        outer = None if outer.metered and not inner.metered else outer_of.get(outer)
    return None


def _stands_for(outer: Report, inner: list[Report]) -> bool:
    return (
        any(not _plainly_another_call(call, outer) for call in inner)
        or _is_sum(outer, inner)
        or _is_sum(outer, [call for call in inner if not _models_differ(call, outer)])
    )


def _is_sum(outer: Report, inner: list[Report]) -> bool:
    """Any one amount will do, as a sum may leave out the cache or embeddings, or give only dollars."""
    amounts = map(attrgetter, ("all_input", "output_tokens", "cost"))
    return any(0 < amount(outer) == sum(map(amount, inner)) for amount in amounts)


def _plainly_another_call(inner: Report, outer: Report) -> bool:
    """Frameworks make up response ids and model names of their own, so the counts must not agree either."""
    both_have_ids = inner.response_id is not None and outer.response_id is not None
    if both_have_ids and inner.response_id == outer.response_id:
        return False
    if _models_differ(inner, outer):
        return not (_same_reply(inner, outer) and _counts_agree(inner, outer))
    return both_have_ids and not _same_reply(inner, outer)


def _same_reply(one: Report, other: Report) -> bool:
    if one.task_id and other.task_id and one.task_id != other.task_id:
        return False
    comparable = one.has_counts and other.has_counts and "estimated" not in (one.source, other.source)
    return not comparable or _counts_agree(one, other)


def _counts_agree(one: Report, other: Report) -> bool:
    # OpenLLMetry counts one token too many on an Anthropic stream.
    fewer, more = sorted((one.output_tokens, other.output_tokens))
    return 0 < fewer >= more - 1 or 0 < one.all_input == other.all_input


def _look_alike(one: Report, other: Report) -> bool:
    if one.response_id is not None and other.response_id is not None:
        return False
    if _models_differ(one, other) and not _counts_agree(one, other):
        return False
    nested = (one.start_ns - other.start_ns) * (one.end_ns - other.end_ns) <= 0
    # A library that does not see the cache gives either all the input or only the uncached part.
    same_input = one.all_input == other.all_input or one.input_tokens == other.input_tokens
    same_counts = same_input and one.output_tokens == other.output_tokens
    return nested and (same_counts or not (one.metered and other.metered)) and _same_reply(one, other)


def _models_differ(one: Report, other: Report) -> bool:
    names, others = _bare_names(one.request_model, one.model), _bare_names(other.request_model, other.model)
    return bool(names and others) and names.isdisjoint(others)


@lru_cache(maxsize=1024)
def _bare_names(*models: str | None) -> frozenset[str]:
    return frozenset(_AROUND_A_NAME.sub("", model.lower()).replace(".", "-") for model in models if model)


def _drop_twins(calls: list[Report], same: Callable[[Report, Report], bool], reason: int) -> None:
    """Pairs reports off, closest in time first. A library reports a call once, so no set has two from one library."""
    if len({call.library for call in calls}) < 2:
        return
    sets = {call: [call] for call in calls}
    for one, other in sorted((pair for pair in _overlapping(calls) if same(*pair)), key=_distance):
        if not {call.library for call in sets[one]} & {call.library for call in sets[other]}:
            joined = sets[one] + sets[other]
            sets.update(dict.fromkeys(joined, joined))
    for call, twins in sets.items():
        if len(twins) > 1:
            ranked = sorted(twins, key=_rank)
            if call is not ranked[0]:
                call.dropped |= reason
            elif call.task_id is None and (placed := next((twin for twin in ranked if twin.task_id), None)):
                call.task_id, call.run_id = placed.task_id, placed.run_id


def _overlapping(calls: Iterable[Report]) -> Iterator[tuple[Report, Report]]:
    running: list[Report] = []
    for call in sorted(calls, key=lambda call: (call.start_ns, call.id)):
        running = [earlier for earlier in running[-256:] if earlier.end_ns >= call.start_ns]
        yield from ((earlier, call) for earlier in running if earlier.library != call.library)
        running.append(call)


def _distance(pair: tuple[Report, Report]) -> int:
    return abs(pair[0].start_ns - pair[1].start_ns) + abs(pair[0].end_ns - pair[1].end_ns)


def _rank(call: Report) -> tuple[bool, bool, int, int]:
    return call.library is not None, not call.metered, call.end_ns - call.start_ns, call.id


def _end(report: Report) -> int:
    return report.end_ns
