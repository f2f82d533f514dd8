"""The SQL that finds what caps would have stopped.

A unit is what one cap covers: a task or an attempt. Totals alone say which units pass a cap, and so which successes
are lost. Only what those units would still have spent needs their calls, in order.
"""

from typing import NamedTuple

from taskcost_processor.analyse.selection import Selection
from taskcost_processor.analyse.terms import PENDING
from taskcost_processor.ledger.engine import Row, Session

_TOKENS = "input_tokens + cache_write_tokens + cache_read_tokens + output_tokens"
# What a task or a run used, and what one observation did.
DIMENSIONS = {
    "steps": ("calls + tools", "calls + CASE WHEN kind = 'tool' THEN 1 ELSE 0 END"),
    "usd": ("cost", "cost"),
    "tokens": (_TOKENS, _TOKENS),
    "attempts": ("attempts", ""),
}
# Putting steps in order is the slow part. Past this many, every nth unit by cost stands for its neighbours.
MOST_STEPS_REPLAYED = 500_000


class Effect(NamedTuple):
    tasks_stopped: int
    successes_lost: int
    pending_stopped: int
    saved: int  # nanos
    sampled: bool


def replay(session: Session, chosen: Selection, dimension: str, caps: list[int], per_attempt: bool) -> list[Effect]:
    """`caps` rise. A unit's `band` is the number of them that it passes."""
    session.stage("capped", _units(chosen, DIMENSIONS[dimension][0], caps, per_attempt), **chosen.sql)
    bands = session.rows(
        """SELECT band, count(*) AS units, sum(steps) AS steps, sum(cost) AS cost,
                  count(*) FILTER (WHERE decisive) AS stopped, count(*) FILTER (WHERE decisive AND accepted) AS lost,
                  count(*) FILTER (WHERE decisive AND pending) AS pending
           FROM capped GROUP BY band ORDER BY steps, band"""
    )
    strides = {band["band"]: 1 for band in bands} if dimension == "attempts" else _strides(bands)
    kept = {row["band"]: row for row in _kept(session, dimension, caps, strides, per_attempt)} if bands else {}
    effects = []
    for index in range(len(caps)):
        over = [band for band in bands if band["band"] > index]
        stopped, lost, pending = (sum(band[name] for band in over) for name in ("stopped", "lost", "pending"))
        saved = sum(_saved(band, kept[band["band"]], index) for band in over)
        effects.append(Effect(stopped, lost, pending, saved, any(strides[band["band"]] > 1 for band in over)))
    return effects


def _units(chosen: Selection, used: str, caps: list[int], per_attempt: bool) -> str:
    """Those that pass the lowest cap. A unit is decisive if stopping it stops the task."""
    band = " + ".join(f"CAST(used > {cap} AS INTEGER)" for cap in caps)
    units = f"""
        SELECT task_id, attempts AS attempt, true AS decisive, verdict = 'accepted' AS accepted, {PENDING} AS pending,
               {used} AS used, calls + tools AS steps, cost, start_ns, end_ns
        FROM task_total WHERE {chosen.where} AND {used} > {caps[0]}"""
    if per_attempt:
        # Most tasks have one attempt, whose totals are the task's.
        units = f"""
        WITH tasks AS MATERIALIZED ({units})
        SELECT * FROM tasks WHERE attempt = 1
        UNION ALL
        SELECT task_id, r.attempt, r.attempt = t.attempt, accepted, pending, CAST(sum(r.used) AS BIGINT),
               CAST(sum(r.steps) AS BIGINT), CAST(sum(r.cost) AS BIGINT), min(r.start_ns), max(r.end_ns)
        FROM (SELECT *, {used} AS used, calls + tools AS steps FROM run_total) r JOIN tasks t USING (task_id)
        WHERE t.attempt > 1 GROUP BY task_id, r.attempt, t.attempt, accepted, pending"""
    return f"SELECT *, {band} AS band FROM ({units}) units WHERE used > {caps[0]}"


def _strides(bands: list[Row]) -> dict[int, int]:
    """Bands come smallest first, so that those which fit are replayed whole."""
    strides, left = {}, MOST_STEPS_REPLAYED
    for index, band in enumerate(bands):
        share = max(1, left // (len(bands) - index))
        strides[band["band"]] = max(1, min(band["units"], -(-band["steps"] // share)))
        left -= min(share, band["steps"])
    return strides


def _kept(session: Session, dimension: str, caps: list[int], strides: dict[int, int], per_attempt: bool) -> list[Row]:
    """For the replayed units of each band: their number, and what they would spend under each cap."""
    stride = f"CASE band {' '.join(f'WHEN {band} THEN {stride}' for band, stride in strides.items())} END"
    replayed = "capped"
    if max(strides.values()) > 1:
        replayed = "replayed"
        session.stage(
            replayed,
            f"""SELECT task_id, attempt, band, start_ns, end_ns FROM (
                    SELECT *, row_number() OVER (PARTITION BY band ORDER BY cost, start_ns) AS place FROM capped
                ) ranked WHERE place % {stride} = floor({stride} / 2)""",
        )
    if dimension == "attempts":
        steps = f"SELECT band, r.cost, r.attempt AS reached FROM run_total r JOIN {replayed} USING (task_id)"
    else:
        (span,) = session.rows(f"SELECT min(start_ns) AS first, max(end_ns) AS last FROM {replayed}")
        units, in_unit = f"(SELECT task_id, attempt, band FROM {replayed})", "true"
        if per_attempt:
            units = f"(SELECT task_id, attempt, band, run_id FROM {replayed} JOIN run_total USING (task_id, attempt))"
            in_unit = "u.run_id = coalesce(o.run_id, o.trace_id)"
        steps = f"""
            SELECT band, cost, sum({DIMENSIONS[dimension][1]}) OVER (
                       PARTITION BY o.task_id, u.attempt ORDER BY start_ns, calls DESC, id ROWS UNBOUNDED PRECEDING
                   ) AS reached
            FROM observation o JOIN {units} u ON u.task_id = o.task_id AND {in_unit}
            WHERE start_ns BETWEEN {span["first"]} AND {span["last"]} AND kind IN ('call', 'tool') AND dropped = 0"""
    under = ", ".join(
        f"coalesce(sum(cost) FILTER (WHERE reached <= {cap}), 0) AS kept_{index}" for index, cap in enumerate(caps)
    )
    return session.rows(
        f"""SELECT * FROM (SELECT band, count(*) AS units FROM {replayed} GROUP BY band) counted
            LEFT JOIN (SELECT band, {under} FROM ({steps}) steps GROUP BY band) spent USING (band)"""
    )


def _saved(band: Row, replayed: Row, index: int) -> int:
    """What is kept is bounded by the cap, so a sample of it varies far less than a sample of what is saved."""
    return int(max(0, band["cost"] - (replayed[f"kept_{index}"] or 0) * band["units"] // replayed["units"]))
