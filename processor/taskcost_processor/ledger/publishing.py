"""What replicas share in order to publish: the ledger's name, who holds which job, and which rollups are owed."""

import secrets
import time
from typing import NamedTuple

import pyarrow as pa

from taskcost_processor.ledger.engine import Session
from taskcost_semconv.times import DAY

_TEXT, _BIG = pa.string(), pa.int64()
TABLES = {
    "publisher": pa.schema({"ledger_id": _TEXT, "named_ns": _BIG, "rollups_until_ns": _BIG}),
    "lease": pa.schema({"job": _TEXT, "holder": _TEXT, "until_ns": _BIG}),
    # A task is looked at once `idle_since_ns` is a window ago: 0 after any change, then its last activity.
    "rollup_due": pa.schema({"task_id": _TEXT, "idle_since_ns": _BIG}),
    "rollup_sent": pa.schema({"task_id": _TEXT, "revision": _BIG, "cost": _BIG, "digest": _BIG}),
}
# Rollups stay owed this long after the last processor with --forward ran, so no list grows for ever unread.
_SUBSCRIPTION = 30 * DAY


class Identity(NamedTuple):
    ledger_id: str
    named_ns: int


def identity(session: Session) -> Identity:
    """Needs a `writing` session, like the rest of this module."""
    session.run(
        "INSERT INTO publisher SELECT $id, $now, 0 WHERE NOT EXISTS (SELECT 1 FROM publisher)",
        id=secrets.token_hex(8),
        now=time.time_ns(),
    )
    return Identity(**session.rows("SELECT ledger_id, named_ns FROM publisher")[0])


def take_lease(session: Session, job: str, holder: str, for_ns: int) -> bool:
    """Taking it for 0 gives it up."""
    given = {"job": job, "holder": holder, "now": time.time_ns()}
    if session.rows("SELECT 1 FROM lease WHERE job = $job AND holder <> $holder AND until_ns > $now", **given):
        return False
    session.run("DELETE FROM lease WHERE job = $job", **given)
    session.run("INSERT INTO lease VALUES ($job, $holder, $until)", until=time.time_ns() + for_ns, **given)
    return True


def subscribe(session: Session, window_ns: int) -> None:
    """A new subscriber is owed the tasks whose window is open. Older ones would show as a burst of spend today."""
    now = time.time_ns()
    if session.rows("SELECT 1 FROM publisher WHERE rollups_until_ns <= $now", now=now):
        session.run(
            "INSERT INTO rollup_due SELECT task_id, 0 FROM task_total WHERE last_ns > $since", since=now - window_ns
        )
    session.run("UPDATE publisher SET rollups_until_ns = $until", until=now + _SUBSCRIPTION)


def follow(session: Session) -> None:
    if session.rows("SELECT 1 FROM publisher WHERE rollups_until_ns > $now", now=time.time_ns()):
        session.run("INSERT INTO rollup_due SELECT task_id, 0 FROM task_after")
