"""Cuts a period into pages, so that work on any number of rows holds few at a time."""

from typing import NamedTuple

from taskcost_processor.ledger.engine import Session
from taskcost_semconv.times import SECOND

PAGE_ROWS = 100_000


class Page(NamedTuple):
    since_ns: int
    until_ns: int
    rows: int


def pages(session: Session, weighed: str, since_ns: int, until_ns: int) -> list[Page]:
    """At least one page, and together the whole period. `weighed` selects times as `ns`, with how many `rows_at` each.

    A page ends on a whole second, so it is larger than PAGE_ROWS by at most the rows of one second.
    """
    found = session.rows(
        f"""SELECT min(second_ns) AS first_ns, sum(size) AS size FROM (
                SELECT second_ns, size, CAST(sum(size) OVER (ORDER BY second_ns) - size AS BIGINT) AS earlier FROM (
                    SELECT ns - ns % {SECOND} AS second_ns, sum(rows_at) AS size
                    FROM ({weighed}) weighed WHERE ns >= $since AND ns < $until GROUP BY 1
                ) seconds
            ) counted GROUP BY earlier - earlier % {PAGE_ROWS} ORDER BY 1""",
        since=since_ns,
        until=until_ns,
    ) or [{"size": 0}]
    edges = [since_ns, *(row["first_ns"] for row in found[1:]), until_ns]
    return [Page(edges[index], edges[index + 1], row["size"]) for index, row in enumerate(found)]
