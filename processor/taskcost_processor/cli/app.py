"""The command group, and the options that commands share. Commands import what they need when run, to start quickly."""

from typing import Annotated, Any

import typer

app = typer.Typer(
    help="What one successful agent task costs.",
    epilog="Start with `taskcost demo`, or run `taskcost serve` and then `taskcost report`. Every option but the "
    "demo's has a variable: --escalation-usd is TASKCOST_ESCALATION_USD.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

DEFAULT_STORE = "taskcost.duckdb"


def option(name: str, help: str, **settings: Any) -> Any:
    """Every option has a TASKCOST_* variable."""
    variable = "TASKCOST_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=help, show_envvar=False, **settings)


TaskId = Annotated[str, typer.Argument(metavar="ID", help="The id that was given to taskcost.task(...)")]
# `Client` reads this one's variable, because an endpoint beats that and not the typed option.
Store = Annotated[
    str | None, typer.Option("--store", help="Open this DuckDB file or postgresql:// URL directly.", metavar="STORE")
]
Endpoint = Annotated[str | None, option("endpoint", "The running processor. [default: the local one]", metavar="URL")]
Json = Annotated[bool, option("json", "Print what the API returns.")]
Since = Annotated[str | None, option("since", "A time, a date or an age such as 36h. [default: 7d]", metavar="TIME")]
Until = Annotated[str | None, option("until", "The end of the period, itself left out.", metavar="TIME")]
Window = Annotated[str | None, option("window", "How long a task waits for a verdict. [default: 48h]", metavar="AGE")]
EscalationUsd = Annotated[str | None, option("escalation-usd", "What one escalation costs.", metavar="USD")]
FailureUsd = Annotated[str | None, option("failure-usd", "What any other failure costs.", metavar="USD")]
Prices = Annotated[str | None, option("prices", "A TOML file of your own prices and aliases.", metavar="FILE")]
