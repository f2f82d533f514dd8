"""Tables that follow the derived ones, and are updated in the same transaction."""

from __future__ import annotations

import pyarrow as pa

from taskcost_processor.ledger import forward_queue
from taskcost_processor.ledger.engine import Session

TABLES: dict[str, pa.Schema] = {**forward_queue.TABLES}


def follow(session: Session) -> None:
    """Called once tasks have been derived again.

    `task_before` and `task_after` hold the changed rows of `task_total`; `model_before` and `model_after` hold those
    of `task_model`, for the tasks whose spans changed.
    """
