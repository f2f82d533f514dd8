"""What the application sees of a budget."""

import pickle
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from taskcost_semconv.money import to_nanos


@dataclass(frozen=True)
class Budget:
    """The most that a task may use. A step is one model call or one tool call. What is left out has no ceiling.

    With `enforce=False` nothing is refused, and the place where it would have tripped is recorded. `on_trip` is called
    once, with the exception. A call blocked by other calls' holds gives up after `wait` seconds in which none ended.
    """

    usd: float | Decimal | None = None
    steps: int | None = None
    tokens: int | None = None
    _: KW_ONLY
    enforce: bool = True
    on_trip: Callable[[BudgetExceeded], object] | None = None
    wait: float = 300.0

    def __post_init__(self) -> None:
        if self.usd is not None:
            to_nanos(self.usd, "a budget's usd")
        for name, count in (("steps", self.steps), ("tokens", self.tokens)):
            if count is not None and (isinstance(count, bool) or not isinstance(count, int) or count < 0):
                raise ValueError(f"a budget's {name} must be a whole number, 0 or more, not {count!r:.40}")
        if not isinstance(self.enforce, bool):
            raise ValueError(f"a budget's enforce must be True or False, not {self.enforce!r:.40}")
        if self.on_trip is not None and not callable(self.on_trip):
            raise ValueError(f"a budget's on_trip must be a function of the exception, not {self.on_trip!r:.40}")
        if not isinstance(self.wait, int | float) or not self.wait >= 0:
            raise ValueError(f"a budget's wait must be a number of seconds, 0 or more, not {self.wait!r:.40}")


class Spend(NamedTuple):
    usd: float = 0.0
    steps: int = 0
    tokens: int = 0


_NOTHING = Spend()


class BudgetExceeded(Exception):
    """A call was refused or cut short.

    `dimension` is `usd`, `steps` or `tokens` where the budget has tripped, and otherwise says why it could not let
    this call go: `busy`, `unpriced`, `store`, `inherited` or `fault`. `held` is set aside for calls in flight,
    `partial` is what the loop last gave to `Task.save`, and `reply` is a reply that was paid for but cut short.
    """

    def __init__(
        self,
        message: str = "the task has used up its budget",
        dimension: str = "usd",
        spent: Spend = _NOTHING,
        held: Spend = _NOTHING,
    ) -> None:
        super().__init__(message)
        self.dimension, self.spent, self.held = dimension, spent, held
        self.partial: Any = None
        self.reply: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A process pool must get the trip even if the work or the reply cannot make the journey.
        return type(self), self.args, {name: _if_picklable(value) for name, value in vars(self).items()}


def _if_picklable(value: object) -> object:
    try:
        pickle.dumps(value)
    except Exception:
        return None
    return value


class Unavailable(Exception):
    """An account cannot be consulted. Its arguments are the word for `BudgetExceeded.dimension`, and the remedy."""
