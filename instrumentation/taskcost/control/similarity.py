"""Finds an earlier question whose answer will do for this one."""

import math
import struct
from array import array
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from taskcost import faults
from taskcost.control import wording
from taskcost.control.budget import BudgetExceeded
from taskcost.control.modes import Mode, NeedsAsync

_LONGEST_QUESTION = 2000  # small embedding models read no further, and past it only an exact match is looked for
_MOST_TRIED = 3
_HEAD = struct.Struct("<64sI")


@dataclass(frozen=True)
class Similar:
    """Reuse the answer to an earlier question whose embedding has a cosine similarity of at least `threshold`.

    The question is the argument named `on`, by default the first; all the others must be equal. The two must also
    agree in their numbers, identifiers and negations, and in every other word that carries meaning.
    `confirm(question, earlier)`, such as a cross-encoder or a small model, takes the place of that last test.
    """

    embed: Callable[[str], Iterable[float] | Awaitable[Iterable[float]]]
    threshold: float
    _: KW_ONLY
    on: str | None = None
    confirm: Callable[[str, str], bool | Awaitable[bool]] | None = None

    def __post_init__(self) -> None:
        if not 0 < self.threshold <= 1:
            raise ValueError(f"threshold must be a cosine similarity above 0 and up to 1, not {self.threshold!r:.40}")


class Question(NamedTuple):
    key: str  # of its exact entry
    text: str
    vector: array[float]  # of length 1

    def packed(self) -> bytes:
        text = self.text.encode(errors="surrogatepass")
        return _HEAD.pack(self.key.encode(), len(text)) + text + self.vector.tobytes()


def shelf(similar: Similar, text: object) -> list[str] | None:
    """What two questions must share before their embeddings are compared. None if only an exact match will do."""
    if not isinstance(text, str) or len(text) > _LONGEST_QUESTION:
        return None
    return wording.particulars(text) if similar.confirm else wording.gist(text)


async def embedded(mode: Mode, similar: Similar, key: str, text: str) -> Question | None:
    async def embed() -> Question:
        numbers = list(map(float, await mode.call(similar.embed, text)))
        length = math.hypot(*numbers)
        return Question(key, text, array("f", [number / length for number in numbers]))

    question: Question | None = await _unless_failing("embed", embed())
    return question


def nearest(similar: Similar, question: Question, shelved: list[bytes]) -> list[Question]:
    scored = {}
    for earlier in filter(None, map(_unpacked, shelved)):
        if earlier.key != question.key and len(earlier.vector) == len(question.vector):
            score = math.sumprod(question.vector, earlier.vector)
            if score >= similar.threshold - 1e-6:  # vectors are kept in single precision
                scored[earlier.key] = score, earlier
    return [earlier for _, earlier in sorted(scored.values(), reverse=True)[:_MOST_TRIED]]


async def confirmed(mode: Mode, similar: Similar, question: Question, earlier: Question) -> bool:
    if not similar.confirm:
        return wording.same_owners(question.text, earlier.text)
    return bool(await _unless_failing("confirm", mode.call(similar.confirm, question.text, earlier.text)))


def _unpacked(packed: bytes) -> Question | None:
    try:
        key, length = _HEAD.unpack_from(packed)
        text, vector = packed[_HEAD.size : _HEAD.size + length], packed[_HEAD.size + length :]
        return Question(key.decode(), text.decode(errors="surrogatepass"), array("f", vector))
    except struct.error, ValueError:
        return None


async def _unless_failing(name: str, step: Awaitable[Any]) -> Any:
    try:
        return await step
    except BudgetExceeded, NeedsAsync:
        raise
    except Exception as error:
        faults.warn_once(f"similar {name}", f"a cache's {name} function failed ({type(error).__name__}): it is a miss.")
        return None
