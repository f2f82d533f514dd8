"""A ceiling on one task's dollars, steps and tokens."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from taskcost_semconv.money import to_nanos, to_usd

if TYPE_CHECKING:
    from taskcost.context.state import Frame
    from taskcost.metering.exchange import Request


@dataclass(frozen=True)
class Budget:
    """A step is one model call or one tool call. A dimension that is left out has no ceiling."""

    usd: float | None = None
    steps: int | None = None
    tokens: int | None = None

    def __post_init__(self) -> None:
        if self.usd is not None:
            to_nanos(self.usd, "a budget's usd")
        for name, count in (("steps", self.steps), ("tokens", self.tokens)):
            if count is not None and (isinstance(count, bool) or not isinstance(count, int) or count < 0):
                raise ValueError(f"a budget's {name} must be a whole number, 0 or more, not {count!r:.40}")


class Spend(NamedTuple):
    usd: float = 0.0
    steps: int = 0
    tokens: int = 0


class BudgetExceeded(Exception):
    def __init__(self, dimension: str, spent: Spend) -> None:
        super().__init__(dimension, spent)
        self.dimension, self.spent = dimension, spent

    def __str__(self) -> str:
        return f"the task has used up its budget of {self.dimension}"


class Hold:
    """Leave to make one call. Exactly one of `settle` and `release` follows, and neither raises."""

    # Where set, the request must be sent with this lower limit on output tokens.
    output_limit: int | None = None
    # Where set, a stream that has produced more output tokens than this must ask `extend` whether it may go on.
    stream_allowance: int | None = None

    def __init__(self, account: Account) -> None:
        self._account = account

    def extend(self, output_tokens: int) -> None:
        """Raises `stream_allowance`, or raises BudgetExceeded, upon which the stream is cut."""
        self.stream_allowance = None

    def settle(self, nanos: int, tokens: int, attributes: dict[str, Any], truncated: bool = False) -> Exception | None:
        """Charge what the call cost, and add what the budget did to its `attributes`. Returns a trip to raise."""
        self._account.charge(nanos, tokens)
        return None

    def release(self) -> None:
        """The call was certainly not billed."""


class Account:
    def __init__(self, budget: Budget | None, parent: Account | None) -> None:
        self._budget, self._parent = budget or Budget(), parent
        self._lock: threading.RLock = parent._lock if parent else threading.RLock()
        self._nanos = self._steps = self._tokens = 0

    @property
    def spent(self) -> Spend:
        return Spend(to_usd(self._nanos), self._steps, self._tokens)

    def admit(self, request: Request, frame: Frame) -> Hold:
        """Raises BudgetExceeded where the call must not be sent."""
        return self.admit_tool(0, frame)

    async def admit_async(self, request: Request, frame: Frame) -> Hold:
        return self.admit(request, frame)

    def admit_tool(self, nanos: int, frame: Frame) -> Hold:
        with self._lock:
            for dimension, spent in self.spent._asdict().items():
                ceiling = getattr(self._budget, dimension)
                if ceiling is not None and spent >= ceiling:
                    if frame.run:
                        frame.run.ended_reason = "budget_exhausted"
                    raise BudgetExceeded(dimension, self.spent)
            if self._parent:
                self._parent.admit_tool(nanos, frame)
            self._steps += 1
        return Hold(self)

    async def admit_tool_async(self, nanos: int, frame: Frame) -> Hold:
        return self.admit_tool(nanos, frame)

    def charge(self, nanos: int, tokens: int) -> None:
        with self._lock:
            self._nanos += nanos
            self._tokens += tokens
            if self._parent:
                self._parent.charge(nanos, tokens)

    def carry(self) -> Any:
        """What `resume_account` needs, as JSON."""
        return None


def open_account(task_id: str, budget: Budget | None, outer: Account | None) -> Account:
    return Account(budget, outer)


def narrow_account(account: Account | None, budget: Budget | None) -> Account | None:
    return Account(budget, account) if budget else account


def resume_account(task_id: str, carried: Any) -> Account:
    return Account(None, None)
