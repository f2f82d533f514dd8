"""Which prices a figure rests on."""

import functools
import importlib.metadata
from typing import Any

from taskcost_processor.ledger.engine import Session
from taskcost_semconv.money import to_usd
from taskcost_semconv.times import to_rfc3339


@functools.cache
def price_list() -> str:
    return f"genai-prices {importlib.metadata.version('genai-prices')}"


def repricings(session: Session, most: int = 1000) -> list[dict[str, Any]]:
    """Newest first. The calls and amounts are those that changed."""
    return [
        {
            "at": to_rfc3339(row["at_ns"]),
            **{name: row[name] for name in ("prices", "scope", "calls")},
            "usd_before": to_usd(row["cost_before"]),
            "usd_after": to_usd(row["cost_after"]),
        }
        for row in session.rows(f"SELECT * FROM repricing ORDER BY at_ns DESC LIMIT {most:d}")
    ]


def prices_note(session: Session) -> dict[str, Any]:
    """`summary` says it in one line, for people."""
    last = next(iter(repricings(session, 1)), None)
    summary = f"at call time ({price_list()} or the sender's)"
    if last:
        summary += f", repriced {last['at'][:16]}Z with {last['prices']} ({last['scope']})"
    return {"list": price_list(), "last_repricing": last, "summary": summary}
