"""What the rules take, keep and answer."""

from dataclasses import dataclass
from typing import NamedTuple

NO_CEILING = 2**62
TASK = ""  # the key of the balance that covers the whole task

# A guard's mode. A ceiling that is watched refuses nothing; one that is lifted is set aside by an extension.
ENFORCED, WATCHED, LIFTED = range(3)

# Makes a named tuple without the call in Python that its constructor adds.
from_fields = tuple.__new__


class Guard(NamedTuple):
    """One scope's ceilings. A call passes a path of guards, from the task's to the innermost."""

    key: str
    nanos: int
    steps: int
    tokens: int
    mode: int

    @property
    def refuses(self) -> bool:
        return self.mode == ENFORCED and min(self.nanos, self.steps, self.tokens) < NO_CEILING


class Quote(NamedTuple):
    """What a call could cost, from its request alone."""

    kind: str | None  # calls of one kind learn from each other; a tool has none, and is paid for at once
    nanos: int  # the input, at most
    tokens: int
    rate: int = 0  # nanos for one more output token in every answer
    answers: int = 0
    limit: int | None = 0  # output tokens in one answer
    least: int = 0  # the limit may not be lowered below this
    hidden_nanos: int = 0  # a first guess at input that the request does not show
    hidden_tokens: int = 0
    priced: bool = True


class Verdict(NamedTuple):
    """`key` and `dimension` name the ceiling that refused the call, or that lowered its `output`."""

    answer: str  # go, wait or no
    output: int = 0
    key: str = TASK
    dimension: str = ""
    watched: tuple[str, str] | None = None  # the key and dimension of a watched ceiling that would have refused
    nanos: int = 0
    tokens: int = 0


@dataclass(slots=True)
class Balance:
    max_nanos: int = NO_CEILING
    max_steps: int = NO_CEILING
    max_tokens: int = NO_CEILING
    nanos: int = 0
    steps: int = 0
    tokens: int = 0
    held_nanos: int = 0
    held_steps: int = 0  # calls in flight, which `steps` counts already
    held_tokens: int = 0
    tripped: str = ""
