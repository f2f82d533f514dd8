"""Finds the stored observations that new ones bear on, and applies the rules of `counting` to them together.

Where every record comes from our SDK, once, there is nothing to do.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from taskcost_processor.ledger import counting
from taskcost_processor.ledger.counting import TOTALS, TRACE_REACH, Report
from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.schema import NAMED, OBSERVATION
from taskcost_processor.ledger.stretches import observations_near
from taskcost_semconv.times import HOUR, LATEST

# How far apart two reports of one call may start and still be connected.
CALL_REACH = HOUR

_COLUMNS = [field.name for field in fields(Report)]
_DECIDED = ("task_id", "run_id", "evaluator", "dropped")
_decision = attrgetter(*_DECIDED)
# Another library's span, or one that may yet get a task from an ancestor.
_DOUBTS = ("library IS NOT NULL", "task_id IS NULL AND parent_id IS NOT NULL")
_IN_QUESTION = f"kind IN ('call', 'tool') AND ({' OR '.join(_DOUBTS)})"


class Linked(NamedTuple):
    new: pa.Table  # ready to insert
    changed: pa.Table  # `task_id` and `start_ns` of the stored observations that changed, before and after


def reach_of(ids: NDArray[np.int64]) -> int:
    """How far in time to look for other versions of these records."""
    return LATEST - 1 if (ids & NAMED).any() else CALL_REACH


def link(session: Session, new: pa.Table, repeated_ids: pa.Array) -> Linked:
    """`repeated_ids` are the ids of records that have arrived in more than one version."""
    case = _Case(session, new)
    if len(repeated_ids):
        case.settle("id", repeated_ids, reach_of(repeated_ids.to_numpy()), counting.settle_versions)
    if pc.any(_doubted(new)).as_py() or any(case.stored("1 AS one", doubt, TRACE_REACH, limit=1) for doubt in _DOUBTS):
        in_traces = case.settle("trace_id", case.traces_in_question(), TRACE_REACH, counting.settle_trace)
        responses = pa.array([report.response_id for report in in_traces], pa.int32())
        responses = pc.unique(pa.chunked_array([responses, *new["response_id"].chunks]).drop_null())
        case.settle("response_id", case.reported_by_several(responses), CALL_REACH, counting.settle_response)
        return _with_totals_settled(session, case.closed())
    return case.closed()


def _with_totals_settled(session: Session, linked: Linked) -> Linked:
    """A case of its own, as it goes by the tasks that the other rules have just decided."""
    case = _Case(session, linked.new, linked.changed)
    case.settle("task_id", case.tasks_with_totals(linked.changed["task_id"]), LATEST - 1, counting.settle_task)
    new, changed = case.closed()
    return Linked(new, pa.concat_tables([linked.changed, changed]))


class _Case:
    def __init__(self, session: Session, new: pa.Table, *changed: pa.Table) -> None:
        self._session, self._new = session, new
        self._starts = np.concatenate([rows["start_ns"].to_numpy() for rows in (new, *changed)])
        self._new_reports: dict[int, Report] = {}  # by row
        self._stored_reports: dict[tuple[int, int], tuple[Report, tuple[Any, ...]]] = {}  # with what was stored

    def stored(self, columns: str, condition: str, reach: int, limit: int | None = None) -> pa.Table:
        query = observations_near(self._starts, reach, columns, condition)
        return self._session.table(f"{query} LIMIT {limit}" if limit else query)

    def traces_in_question(self) -> pa.Array:
        new = self._new
        self._session.stage("wanted", pa.table({"key": pc.unique(new["trace_id"])}))
        stored = self.stored("trace_id", f"{_IN_QUESTION} AND trace_id IN (SELECT key FROM wanted)", TRACE_REACH)
        spends = pc.is_in(new["kind"], pa.array(["call", "tool"]))
        doubted = pc.and_(spends, _doubted(new))
        return _distinct(new["trace_id"].filter(doubted), stored["trace_id"])

    def reported_by_several(self, responses: pa.Array) -> pa.Array:
        columns = ["response_id", "library"]
        self._session.stage("wanted", pa.table({"key": responses}))
        stored = self.stored(", ".join(columns), "response_id IN (SELECT key FROM wanted)", CALL_REACH)
        libraries = (
            pa.concat_tables([stored, self._new.select(columns)])
            .group_by("response_id", use_threads=False)
            .aggregate([("library", "count_distinct", pc.CountOptions("all"))])
        )
        return libraries.filter(pc.field("library_count_distinct") > 1)["response_id"].drop_null().combine_chunks()

    def tasks_with_totals(self, changed: pa.ChunkedArray) -> pa.Array:
        tasks, labels = self._new["task_id"], tuple(TOTALS.values())
        self._session.stage("wanted", pa.table({"key": _distinct(tasks, changed)}))
        stored = self.stored("task_id", f"tool IN {labels} AND task_id IN (SELECT key FROM wanted)", TRACE_REACH)
        return _distinct(tasks.filter(pc.is_in(self._new["tool"], pa.array(labels))), stored["task_id"])

    def settle(self, key: str, values: pa.Array, reach: int, rule: Callable[[list[Report]], None]) -> list[Report]:
        """Applies the rule to each set of observations that share one of these values. Returns the stored ones."""
        if not len(values):
            return []
        self._session.stage("wanted", pa.table({"key": values}))
        stored = [
            self._stored_reports.setdefault((report.id, report.end_ns), (report, _decision(report)))[0]
            for report in _reports(self.stored(", ".join(_COLUMNS), f"{key} IN (SELECT key FROM wanted)", reach))
        ]
        rows = np.flatnonzero(pc.is_in(self._new[key], values))
        new = map(
            self._new_reports.setdefault, rows.tolist(), _reports(self._new.select(_COLUMNS).take(rows)), strict=True
        )
        groups, key_of = defaultdict(list), attrgetter(key)
        for report in (*stored, *new):
            groups[key_of(report)].append(report)
        for group in groups.values():
            rule(group)
        if stored:
            self._starts = np.concatenate([self._starts, [report.start_ns for report in stored]])
        return stored

    def closed(self) -> Linked:
        return Linked(self._decided_new(), self._update_stored())

    def _decided_new(self) -> pa.Table:
        new = self._new
        if not self._new_reports:
            return new
        rows = sorted(self._new_reports)
        decided = _table([self._new_reports[row] for row in rows], _DECIDED)
        sources = np.arange(len(new))
        sources[rows] = len(new) + np.arange(len(rows))
        for name in _DECIDED:
            column = pa.chunked_array([*new[name].chunks, *decided[name].chunks]).take(sources)
            new = new.set_column(OBSERVATION.get_field_index(name), name, column)
        return new

    def _update_stored(self) -> pa.Table:
        changed = [(report, was) for report, was in self._stored_reports.values() if _decision(report) != was]
        now = _table([report for report, _ in changed], ("id", "start_ns", "end_ns", "trace_id", *_DECIDED))
        if changed:
            self._session.stage("decided", now)
            self._session.run(
                f"""UPDATE observation SET {", ".join(f"{name} = d.{name}" for name in _DECIDED)} FROM decided d
                    WHERE observation.id = d.id AND observation.end_ns = d.end_ns AND observation.trace_id = d.trace_id
                      AND observation.start_ns BETWEEN $first AND $last""",
                first=pc.min(now["start_ns"]).as_py(),
                last=pc.max(now["start_ns"]).as_py(),
            )
        now = now.select(["task_id", "start_ns"])
        return pa.concat_tables(
            [now, now.set_column(0, "task_id", pa.array([was[0] for _, was in changed], pa.string()))]
        )


def _distinct(*texts: pa.ChunkedArray) -> pa.Array:
    return pc.unique(pa.chunked_array([chunk for each in texts for chunk in each.chunks], pa.string())).drop_null()


def _doubted(rows: pa.Table) -> pa.ChunkedArray:
    return pc.or_(rows["library"].is_valid(), pc.and_(rows["task_id"].is_null(), rows["parent_id"].is_valid()))


def _reports(rows: pa.Table) -> Iterable[Report]:
    rows = rows.set_column(_COLUMNS.index("parent_id"), "parent_id", rows["parent_id"].cast(pa.int64()))
    return map(Report, *(column.to_pylist() for column in rows.columns), strict=True)


def _table(reports: list[Report], columns: Iterable[str]) -> pa.Table:
    return pa.table({name: pa.array(map(attrgetter(name), reports), OBSERVATION.field(name).type) for name in columns})
