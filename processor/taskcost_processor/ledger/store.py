"""The ledger as the rest of the processor sees it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Self

from taskcost_processor.ledger import inbox, schema
from taskcost_processor.ledger.engine import Session, open_engine
from taskcost_processor.ledger.fold import fold
from taskcost_processor.ledger.inbox import Batch
from taskcost_processor.ledger.retention import prune, without_forgotten

# Large enough to spread a fold's fixed cost, and small enough to bound its memory and how long it holds up writers.
FOLD_ROWS = 100_000


class Ledger:
    """Safe to share between threads. Every method may raise StoreUnavailable."""

    def __init__(self, store: str, *, create: bool = True) -> None:
        self.engine = open_engine(store, create)
        try:
            schema.ensure(self.engine, create)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.close()

    def append(self, batch: Batch, also: Callable[[Session], None] | None = None) -> None:
        """On return all of the batch is durable, with whatever `also` wrote, and the next read sees it."""
        if batch.size or also:
            with self.engine.appending() as session:
                if also:
                    also(session)
                for first in range(0, max(map(len, batch)), FOLD_ROWS):
                    inbox.add(session, Batch._make(part.slice(first, FOLD_ROWS) for part in batch))

    def try_writing(self) -> None:
        with self.engine.appending() as session:
            session.run("DELETE FROM inbox WHERE false")

    def catch_up(self) -> None:
        """Fold in everything that was appended before this call."""
        with self.engine.reading() as session:
            owed = {batch_id for batch_id, _ in inbox.waiting(session)}
        while owed:
            with self.engine.writing() as session:
                waiting = inbox.waiting(session)
                owed &= {batch_id for batch_id, _ in waiting}
                if owed:
                    chosen = _first_rows(waiting)
                    fold(session, without_forgotten(session, inbox.take(session, chosen)))
                    owed -= set(chosen)

    def prune(self, before_ns: int) -> int:
        """Forget, whole, each task on which nothing has happened since then. Returns how many there were."""
        with self.writing() as session:
            return prune(session, before_ns)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Session]:
        """A snapshot that holds everything appended so far."""
        self.catch_up()
        with self.engine.reading() as session:
            yield session

    @contextlib.contextmanager
    def writing(self) -> Iterator[Session]:
        """A transaction beside which nothing is folded in."""
        self.catch_up()
        with self.engine.writing() as session:
            yield session


def _first_rows(waiting: list[tuple[int, int]]) -> list[int]:
    chosen, rows = [], 0
    for batch_id, size in waiting:
        if rows >= FOLD_ROWS:
            break
        chosen.append(batch_id)
        rows += size
    return chosen
