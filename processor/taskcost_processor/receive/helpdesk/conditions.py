"""Conditions on a row's other columns, such as `Solved by!=bot` or `Status=closed & Tags~no-reply`."""

import re
from typing import NamedTuple

from taskcost_processor.errors import UserError
from taskcost_processor.receive.helpdesk.cells import NOTHING, Column, Mask, flag, numbers, word

_CLAUSE = re.compile(r"([^=~<>]+?)\s*(?:(!=|=|~|>|<)\s*([^=].*|))?", re.DOTALL)
_NO_VALUE = {word(text) for text in NOTHING}


class Clause(NamedTuple):
    column: str
    operator: str | None
    value: str

    def met(self, column: Column, mark: str | None, format_mark: str | None) -> Mask:
        """An empty cell differs from nothing: a ticket that nobody has solved was not solved by a person."""
        words = {word(text) for text in self.value.split("|")}
        if self.operator is None:
            return column.holds(flag)
        if self.operator == "=":
            return column.holds(lambda text: word(text) in words or ("" in words and word(text) in _NO_VALUE))
        if self.operator == "!=":
            return column.holds(lambda text: word(text) not in words and word(text) not in _NO_VALUE)
        if self.operator == "~":
            return column.holds(lambda text: any(part in word(text) for part in words))
        number, sign, bound = numbers(column, mark, format_mark), 1 if self.operator == ">" else -1, float(self.value)
        return column.holds(lambda text: (found := number(text)) is not None and sign * (float(found) - bound) > 0)


def clauses(condition: str) -> list[Clause]:
    """A row meets the condition if it meets all of its clauses."""
    found = []
    for text in condition.split(" & "):
        match = _CLAUSE.fullmatch(text.strip())
        if (
            not match
            or (match[2] in ("<", ">") and not re.fullmatch(r"\d+(\.\d+)?", match[3]))
            or (match[2] == "~" and not all(map(word, match[3].split("|"))))
        ):
            raise UserError(
                f"{condition!r:.80} is not a condition: write COLUMN, COLUMN=VALUE, COLUMN!=VALUE, COLUMN~TEXT, "
                "COLUMN>NUMBER or COLUMN<NUMBER"
            )
        found.append(Clause(match[1], match[2], match[3] or ""))
    return found
