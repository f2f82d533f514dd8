"""Moves a batch from the inbox into the ledger, leaving out what is there already."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from taskcost_processor.ledger import derive
from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.inbox import Batch
from taskcost_processor.ledger.stretches import observations_within
from taskcost_semconv.times import HOUR

# How far apart two reports of one record may say that it started.
_SLACK = HOUR


def fold(session: Session, batch: Batch) -> None:
    observations = _add_observations(session, batch.observations)
    outcomes = _add_outcomes(session, batch.outcomes)
    derive.again(session, observations.select(["task_id", "start_ns"]), outcomes["task_id"])


def _add_observations(session: Session, arriving: pa.Table) -> pa.Table:
    if not len(arriving):
        return arriving
    starts = arriving["start_ns"].to_numpy()
    session.stage("arriving", arriving.select(["id"]))
    known = session.table(
        observations_within(starts - _SLACK, starts + _SLACK, "id, end_ns", "id IN (SELECT id FROM arriving)")
    )
    new = _without_repeats(arriving, known)
    session.insert("observation", new)
    return new


def _add_outcomes(session: Session, arriving: pa.Table) -> pa.Table:
    if not len(arriving):
        return arriving
    session.stage("arriving", arriving.select(["id"]))
    new = _without_repeats(arriving, session.table("SELECT id FROM outcome WHERE id IN (SELECT id FROM arriving)"))
    session.insert("outcome", new)
    return new


def _without_repeats(arriving: pa.Table, known: pa.Table) -> pa.Table:
    """Keeps the first of the rows that agree in `known`'s columns, unless `known` has it."""
    keys = [np.concatenate([known[name].to_numpy(), arriving[name].to_numpy()]) for name in known.column_names]
    ids = np.sort(keys[0])
    if (ids[1:] != ids[:-1]).all():
        return arriving
    order = np.lexsort(keys)
    first = np.ones(len(order), bool)
    first[1:] = np.logical_or.reduce([key[order][1:] != key[order][:-1] for key in keys])
    kept = np.sort(order[first]) - len(known)
    return arriving.take(kept[kept >= 0])
