"""Decides which column is which, and what verdict each row gives."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from taskcost_processor.errors import UserError
from taskcost_processor.receive.helpdesk.cells import BadFile, Column, Mask, flag, nanos, task_ids, word
from taskcost_processor.receive.helpdesk.conditions import clauses
from taskcost_processor.receive.helpdesk.sheet import FORMATS, Sheet, key
from taskcost_processor.receive.helpdesk.times import ORDERS, Integers, moments
from taskcost_processor.receive.outcomes import SAID, label
from taskcost_processor.zones import time_zone
from taskcost_semconv.attributes import MAX_ID_LENGTH, VERDICTS
from taskcost_semconv.times import LATEST

_SOLVED = "solvedat resolvedat resolvedtime closedat closedtime solved resolved closed"
_UPDATED = "updatedat updated lastupdated"
# The headers that give each role without an option, in order of preference.
_HEADERS = {
    "id": "taskid ticketid ticketnumber ticketno ticket conversationid casenumber caseid issuekey task id number",
    "status": "outcome finaloutcome verdict status ticketstatus state",
    "at": f"at outcomeat {_SOLVED} {_UPDATED} date timestamp",
    "updated": _UPDATED,
    "usd": "peopleusd peoplecost usd costusd",
    "criterion": "criterion",
    "correction": "correction",
    "presented": "presentedat",
    "type": "tasktype type",
    "variant": "variant",
}
_REQUIRED = ("id", "status")
_TOTAL = r"(?i)^(.+ |sub-?)?(totals?|sum|summe|gesamt\w*|average|count):?$"
_SKIP = -1
_RANKS = {"skip": _SKIP} | {verdict: rank for rank, verdict in enumerate(VERDICTS)}


@dataclass(frozen=True)
class Options:
    """As `taskcost outcomes import` takes them. `columns` names a role's column, or gives `none`."""

    columns: Mapping[str, str | None] = field(default_factory=dict)
    status: Sequence[str] = ()
    escalated_if: Sequence[str] = ()
    rejected_if: Sequence[str] = ()
    skip_if: Sequence[str] = ()
    criterion: str | None = None
    correction: bool = False
    id_prefix: str = ""
    id_digits: int = 0
    timezone: str | None = None
    date_order: str | None = None
    decimal_mark: str | None = None
    file_format: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        for name, choices in (("date_order", ORDERS), ("decimal_mark", (".", ",")), ("file_format", FORMATS)):
            if (given := getattr(self, name)) not in (None, *choices):
                raise UserError(f"--{name.replace('_', '-')} must be {' or '.join(choices)}, not {given!r:.40}")
        if not 0 <= self.id_digits <= MAX_ID_LENGTH:
            raise UserError(f"--id-digits must be from 0 to {MAX_ID_LENGTH}")


def read_verdicts(
    path: Path, options: Options, progress: Callable[[int], None] = lambda rows: None
) -> tuple[pa.Table, dict[str, Any]]:
    """The file's verdicts, shaped as `SAID`, and an account of how it was read. `progress` is given the rows so far."""
    try:
        return _Reading(options, progress).of(path)
    except BadFile as error:
        raise UserError(f"{str(path)!r:.200}: {error}. Nothing was imported.") from None


class _Reading:
    def __init__(self, options: Options, progress: Callable[[int], None]) -> None:
        self._options = options
        self._notes: list[str] = []
        self._met: dict[str, int] = {}  # how many rows met each condition
        self._zone = time_zone(options.timezone) if options.timezone else None
        self._ranks = _status_ranks(options.status)
        self._conditions = {
            text: clauses(text) for text in (*options.escalated_if, *options.rejected_if, *options.skip_if)
        }
        self._candidates = {
            role: [key(named)] if (named := options.columns.get(role)) else headers.split()
            for role, headers in _HEADERS.items()
            if options.columns.get(role) != "none" or role in _REQUIRED
        }
        tested = {key(clause.column) for condition in self._conditions.values() for clause in condition}
        required = [set(self._candidates[role]) for role in _REQUIRED]
        wanted = tested.union(*self._candidates.values())
        self._sheet = Sheet(wanted, required, set(self._candidates.get("usd", ())), progress)

    def of(self, path: Path) -> tuple[pa.Table, dict[str, Any]]:
        options = self._options
        self._columns = self._sheet.read(path, options.file_format, options.encoding, options.sheet)
        roles = self._roles()
        ids, statuses = roles["id"], roles["status"]
        filled = np.asarray(pc.or_(pc.not_equal(ids.cells, ""), pc.not_equal(statuses.cells, "")))
        # Exports that were joined end to end repeat their header.
        filled &= ~np.asarray(pc.and_(pc.equal(ids.cells, ids.name), pc.equal(statuses.cells, statuses.name)))
        # A spreadsheet's totals have no status, or a count in its place, and their sums would meet conditions.
        no_status = np.asarray(pc.equal(statuses.cells, ""))
        uncertain = no_status | np.asarray(pc.ascii_is_decimal(statuses.cells))
        filled[uncertain] &= ~ids.where(uncertain).matching(_TOTAL)
        wanted = filled & ~self._any(options.skip_if, filled)
        ranks = np.full(len(wanted), _SKIP)
        ranks[wanted] = self._by_status(statuses.where(wanted))
        by_status = ranks
        for verdict, conditions in (("rejected", options.rejected_if), ("escalated", options.escalated_if)):
            ranks = np.where(self._any(conditions, wanted), np.maximum(ranks, _RANKS[verdict]), ranks)
        judged = ranks != _SKIP
        if np.flatnonzero(no_status[filled]).tolist() == [filled.sum() - 1]:
            ids.refuse_any(
                no_status & judged,
                "meets a condition, but only this last row has no status, so it may hold totals. "
                "Delete the row, or fill in its status",
            )
        if not (_is_time_of_solving(roles) and _RANKS["rejected"] in ranks):
            roles.pop("updated", None)  # it only dates rejections that a time of solving would misdate
        cells = {role: column.where(judged) for role, column in roles.items()}
        said = self._said(cells, ranks[judged], (ranks != by_status)[judged])
        if options.correction:
            said = _as_corrections(said)
        return said, {
            "rows": int(filled.sum()),
            "skipped": int(filled.sum() - len(said)),
            "columns": {role: column.name for role, column in roles.items()},
            "conditions": self._met,
            "notes": self._notes,
        }

    def _roles(self) -> dict[str, Column]:
        names, roles = self._sheet.names, {}
        for role, candidates in self._candidates.items():
            named = self._options.columns.get(role)
            found = next((name for name in candidates if name in names), None)
            if found is None and (named or role in _REQUIRED):
                raise self._missing(named, f"--{role}-column")
            # In a helpdesk's own export, Type is its notion (question, incident), and not the task's.
            if found and (named or found != "type" or "taskid" in names):
                roles[role] = found
        if not self._columns:  # the names stand below the rows in which a header is looked for, or in different rows
            raise self._missing(None, "--id-column")
        return {role: self._column(names[name]) for role, name in roles.items()}

    def _column(self, name: str) -> Column:
        if key(name) not in self._columns:
            raise self._missing(name, "the condition")
        if key(name) in self._sheet.repeated:
            raise BadFile(f"two columns are named {name!r:.40}. Rename one")
        return self._columns[key(name)]

    def _missing(self, name: str | None, option: str) -> BadFile:
        names = self._sheet.names
        if not names:
            return BadFile("it is empty. Export it again, with a header")
        has = f"It has {', '.join(f'{each!r:.40}' for each in list(names.values())[:40])}"
        if name is None:
            return BadFile(f"no header names the {option[2:].replace('-', ' ')}. {has}. Choose one with {option}")
        close = difflib.get_close_matches(key(name), names, 1)
        hint = f"Did you mean {names[close[0]]!r:.40}?" if close else f"{has}."
        return BadFile(f"it has no column {name!r:.40}. {hint} Correct {option}")

    def _any(self, conditions: Sequence[str], among: Mask) -> Mask:
        found = np.zeros(len(among), bool)
        for text in conditions:
            met = among.copy()
            for clause in self._conditions[text]:
                column = self._column(clause.column).where(met)
                met[met.copy()] = clause.met(column, self._options.decimal_mark, self._sheet.decimal_mark)
            self._met[text] = int(met.sum())
            found |= met
        return found

    def _by_status(self, statuses: Column) -> Integers:
        def rank(text: str) -> int:
            if word(text) in self._ranks:
                return self._ranks[word(text)]
            words = dict.fromkeys(map(word, pc.unique(statuses.cells)[:1000].to_pylist()))
            others = [f"{each!r:.30}" for each in words if each not in self._ranks and each != word(text)]
            more = f" (so too {', '.join(others[:10])})" if others else ""
            example = f"{word(text):.30}=accepted"
            raise ValueError(
                f"is an unknown status{more}. Say what it means, as in --status {example!r}, "
                "or =rejected, =escalated or =skip"
            )

        return np.asarray(statuses.each(rank, pa.int64()))

    def _said(self, roles: dict[str, Column], ranks: Integers, by_condition: Mask) -> pa.Table:
        options, size = self._options, len(ranks)
        columns: dict[str, Any] = {part.name: pa.nulls(size, part.type) for part in SAID}
        columns["task_id"] = task_ids(roles["id"], options.id_prefix, options.id_digits, self._notes)
        columns["verdict"] = pa.array(VERDICTS).take(ranks)
        columns["correction"] = roles["correction"].holds(flag) if "correction" in roles else np.zeros(size, bool)
        columns["at_ns"] = self._dates(roles, ranks == _RANKS["rejected"], by_condition)
        if "presented" in roles:
            columns["presented_ns"] = self._moments(roles["presented"])
        if "presented" in roles and key(roles["presented"].name) != "presentedat":
            # Every ticket has a time of creation. One that no agent ran must not become its success at no cost.
            columns["presented_ns"] = pc.if_else(ranks == _RANKS["escalated"], columns["presented_ns"], None)
        if "usd" in roles:
            columns["people_cost"] = nanos(roles["usd"], options.decimal_mark, self._sheet.decimal_mark)
        for role in {"criterion", "type", "variant"} & roles.keys():
            columns[role] = roles[role].each(label, pa.string())
        columns["criterion"] = columns["criterion"].fill_null(pa.scalar(label(options.criterion), pa.string()))
        return pa.table(columns, SAID)

    def _dates(self, roles: dict[str, Column], rejected: Mask, by_condition: Mask) -> pa.Array:
        if "at" not in roles:
            self._notes.append("No column gives the verdicts' times (--at-column), so they are dated on arrival.")
            return pa.nulls(len(rejected), pa.int64())
        at = self._moments(roles["at"])
        if not _is_time_of_solving(roles):
            return at
        # A ticket is reopened or rated after it was solved, and so after the application accepted it.
        dates = pc.if_else(rejected & by_condition, None, at)
        if "updated" not in roles:
            return dates
        updated = self._moments(roles["updated"])
        later = pc.greater(updated, at.fill_null(0)).fill_null(False)
        return pc.if_else(pc.and_(rejected, later), updated, dates)

    def _moments(self, column: Column) -> pa.Array:
        return moments(column, self._zone, self._options.date_order, self._notes)


def _as_corrections(said: pa.Table) -> pa.Table:
    """Each ticket's latest rows, undated: a correction is made now, and the file's times may be what it corrects."""
    tickets = said["task_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    at, latest = said["at_ns"].fill_null(LATEST).to_numpy(), np.zeros(len(said), np.int64)
    np.maximum.at(latest, tickets, at)
    changed = {"at_ns": pa.nulls(len(said), pa.int64()), "correction": np.ones(len(said), bool)}
    columns = dict(zip(said.column_names, said.columns, strict=True)) | changed
    return pa.table(columns, SAID).filter(at == latest[tickets])


def _is_time_of_solving(roles: dict[str, Column]) -> bool:
    return "at" in roles and key(roles["at"].name) in _SOLVED.split()


def _status_ranks(mappings: Sequence[str]) -> dict[str, int]:
    """`solved=accepted`, several such with commas between, or `open|pending=skip`. An empty status is no verdict."""
    ranks = {"": _SKIP} | {verdict: _RANKS[verdict] for verdict in VERDICTS}
    for mapping in mappings:
        for statuses, meaning in re.findall(r"([^=]*)(?:=([^,]*),?|$)", mapping)[:-1]:
            if word(meaning) not in _RANKS:
                raise UserError(
                    f"--status {mapping!r:.60} must be a word of the file and what it means, as in solved=accepted: "
                    "accepted, rejected, escalated or skip"
                )
            ranks |= dict.fromkeys(map(word, statuses.split("|")), _RANKS[word(meaning)])
    return ranks
