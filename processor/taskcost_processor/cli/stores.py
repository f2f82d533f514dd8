"""Commands on a store as a whole."""

from typing import Annotated

from taskcost_processor.cli.app import DEFAULT_STORE, Json, app, option
from taskcost_processor.cli.client import print_json


@app.command()
def migrate(
    to: Annotated[str, option("to", "The postgresql:// URL of an empty database or schema.", metavar="URL")],
    store: Annotated[str, option("store", "The DuckDB file.", metavar="FILE")] = DEFAULT_STORE,
    as_json: Json = False,
) -> None:
    """Move a DuckDB ledger to PostgreSQL. Stop its processor first."""
    from rich.console import Console
    from rich.progress import Progress

    from taskcost_processor.ledger.moving import copy_ledger

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Moving", total=None)
        counts = copy_ledger(store, to, lambda done, total: progress.update(bar, completed=done, total=total))
    if as_json:
        return print_json({"rows": counts})
    return print(
        f"Moved {counts['task_total']:,} tasks and {counts['outcome']:,} outcomes. {store} is unchanged; "
        "start `taskcost serve` with the URL as its --store."
    )
