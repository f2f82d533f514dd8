"""What the levers share: a record of what one did, and a measure of what a block spent."""

from taskcost.context.scopes import MarkedScope
from taskcost.context.state import Frame, current_frame
from taskcost.control.budget import Budget, narrow_account
from taskcost.records import Record
from taskcost_semconv import attributes as names

_NO_CEILING = Budget()


class Event:
    """Neither spend nor a step. It lasts from its making until `end`."""

    __slots__ = ("_prefix", "_record")

    def __init__(self, lever: str, name: str) -> None:
        self._prefix = f"{names.CONTROL}{lever}."
        self._record = Record("task", f"{lever} {name}", current_frame.get())

    def end(self, **values: object) -> None:
        self._record.attributes |= {self._prefix + name: value for name, value in values.items() if value is not None}
        self._record.end()


class Measured(MarkedScope):
    """Draws on the task's budget as usual, and tells what this block alone spent, whatever runs beside it."""

    def _begin(self, outer: Frame) -> Frame:
        inner = super()._begin(outer)
        inner.account = self._account = narrow_account(outer.account, _NO_CEILING)
        return inner

    @property
    def usd(self) -> float | None:
        """None where it is unknown, as when tokens were used that have no price."""
        if self._account is None:
            return None
        spent = self._account.spent
        return None if spent.tokens and not spent.usd else spent.usd
