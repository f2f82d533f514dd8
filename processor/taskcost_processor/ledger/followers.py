"""Tables that follow the derived ones, and are updated in the same transaction."""

from taskcost_processor.ledger import forward_queue, publishing, running_totals
from taskcost_processor.ledger.engine import Session

TABLES = {**forward_queue.TABLES, **publishing.TABLES, **running_totals.TABLES}


def follow(session: Session) -> None:
    """Called once tasks have been derived again.

    `task_before` and `task_after` hold the touched tasks' `TASK_VERDICT` columns; `model_before` and `model_after`
    hold the rows of `task_model` for the tasks in `changed`, whose spans changed; `marked_now` holds the new
    observations that have `control` attributes.
    """
    running_totals.follow(session)
    publishing.follow(session)
