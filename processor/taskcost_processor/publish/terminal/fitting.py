"""A table that fits a narrow terminal without breaking a figure in two."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.table import Table

from taskcost_processor.publish.terminal.console import table

_GAP = 2


def fitted(headings: Sequence[str], rows: Sequence[Sequence[str]], width: int, least_name_width: int = 14) -> Table:
    """Ranges take two lines where they must. Headings and the names in the first column wrap in what is left."""
    for stacked in (False, True):
        cells = [[*row[:1], *(_stacked(cell) if stacked else cell for cell in row[1:])] for row in rows]
        widths = [
            max(cell_len(line) for row in cells if row for line in row[place].split("\n"))
            for place in range(len(headings))
        ]
        names = max(widths[0], cell_len(headings[0]))
        widths[0] = min(names, least_name_width)
        if (spare := width - sum(widths) - _GAP * (len(widths) - 1)) >= sum(map(_lacks, headings, widths, strict=True)):
            break
    # Spare room goes first to keeping headings' words whole, then to names, then to keeping headings on one line.
    words = [max(map(cell_len, heading.split()), default=0) for heading in headings]
    for wanted in (words, [names], [cell_len(heading) for heading in headings]):
        while spare > 0 and (short := [place for place, size in enumerate(wanted) if widths[place] < size]):
            widths[min(short, key=widths.__getitem__)] += 1
            spare -= 1
    made = table(*headings)
    made.padding = (0, 0, 0, _GAP - 1)  # the rule between columns is a space too
    for column, size in zip(made.columns, widths, strict=True):
        column.max_width = size
    for row in cells:
        made.add_row(*row)
    return made


def _lacks(heading: str, width: int) -> int:
    return max(0, max(map(cell_len, heading.split()), default=0) - width)


def _stacked(cell: str) -> str:
    return cell.replace(" to ", "\nto ").replace(" or more", "\nor more")
