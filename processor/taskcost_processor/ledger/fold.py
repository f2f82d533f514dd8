"""Moves a batch from the inbox into the ledger, leaving out what is there already."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from taskcost_processor.ledger import derive
from taskcost_processor.ledger.counting import ONLY_ANCESTOR
from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.inbox import Batch
from taskcost_processor.ledger.linking import Linked, link, reach_of
from taskcost_processor.ledger.stretches import observations_near


def fold(session: Session, batch: Batch) -> None:
    new, changed = _add_observations(session, batch.observations)
    outcomes = _add_outcomes(session, batch.outcomes)
    work = new.select(changed.column_names).filter(new["dropped"].to_numpy() & ONLY_ANCESTOR == 0)
    derive.again(session, pa.concat_tables([changed, work]), outcomes["task_id"], new)


def _add_observations(session: Session, arriving: pa.Table) -> Linked:
    nothing = Linked(arriving.slice(0, 0), arriving.select(["task_id", "start_ns"]).slice(0, 0))
    if not len(arriving):
        return nothing
    session.stage("arriving", arriving.select(["id"]))
    starts, reach = arriving["start_ns"].to_numpy(), reach_of(arriving["id"].to_numpy())
    known = session.table(observations_near(starts, reach, "id, end_ns", "id IN (SELECT id FROM arriving)"))
    new = _without_repeats(arriving, known)
    if not len(new):
        return nothing
    linked = link(session, new, pa.array(_repeated(np.concatenate([known["id"].to_numpy(), new["id"].to_numpy()]))))
    session.insert("observation", linked.new)
    return linked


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
    if not len(_repeated(keys[0])):
        return arriving
    order = np.lexsort(keys)
    first = np.ones(len(order), bool)
    first[1:] = np.logical_or.reduce([key[order][1:] != key[order][:-1] for key in keys])
    kept = np.sort(order[first]) - len(known)
    return arriving.take(kept[kept >= 0])


def _repeated(ids: NDArray[np.int64]) -> NDArray[np.int64]:
    ids = np.sort(ids)
    return np.unique(ids[1:][ids[1:] == ids[:-1]])
