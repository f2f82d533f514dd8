"""A console that never reads markup or emoji codes in what it prints."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table


def console() -> Console:
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160)


def table(*headings: str) -> Table:
    """Names on the left, and figures in the other columns."""
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, heading in enumerate(headings):
        made.add_column(heading, justify="right" if index else "left", overflow="fold")
    return made
