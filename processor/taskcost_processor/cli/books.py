"""Commands that keep the books."""

from pathlib import Path
from typing import Annotated, Any

import typer

from taskcost_processor.cli.app import Endpoint, Json, Prices, Since, Store, Until, app, option
from taskcost_processor.cli.client import Client, print_json
from taskcost_processor.cli.export import SinceEver
from taskcost_processor.cli.outcomes import DryRun
from taskcost_processor.errors import UserError

_CHECKS = ("unpriced", "estimated", "unattributed", "unmatched", "doubled", "incomplete", "spool", "forwarder")
_MOST_SENT = 32 * 2**20  # well past the size at which a price file is refused


@app.command()
def reprice(
    prices: Prices = None,
    model: Annotated[list[str] | None, option("model", "Only calls to this model.", metavar="NAME")] = None,
    since: SinceEver = None,
    until: Until = None,
    apply_list: Annotated[bool, option("apply-list", "Let the list's prices replace any earlier ones.")] = False,
    dry_run: DryRun = False,
    history: Annotated[bool, option("history", "Only list past repricings.")] = False,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """Price stored calls again from their tokens.

    With a price file, or else with the processor's prices.
    """
    from taskcost_processor.publish.terminal.books import NOTHING_RECORDED, print_repricing, print_repricings, progress

    client = Client(store, endpoint)
    if history:
        records = client.get("/api/repricings")
        return print_json(records) if as_json else print_repricings(records["repricings"])
    content = _price_file(prices) if prices else b""
    plan = client.get("/api/export/plan", relation="calls", since=since, until=until)
    asked = {name: plan[name] for name in ("since", "until")} | {"started": plan["as_of"], "dry_run": dry_run}
    asked |= {"name": prices and Path(prices).name, "model": ",".join(model or ()), "apply_list": apply_list}
    answers, done = [], 0
    with progress("Repricing", plan["rows"]) as advance:
        for page in plan["pages"]:
            answers.append(
                client.post("/api/reprice", content, page_since=page["since"], page_until=page["until"], **asked)
            )
            advance(done := done + page["rows"])
    models: dict[str | None, list[dict[str, Any]]] = {}
    for row in (row for answer in answers for row in answer["models"]):
        models.setdefault(row.pop("model"), []).append(row)
    whole = answers[0] | {
        "total": _summed([answer["total"] for answer in answers]),
        "models": [{"model": name, **_summed(models[name])} for name in sorted(models, key=str)],
    }
    (print_json if as_json else print_repricing)(whole)
    return None if as_json or plan["rows"] else print(NOTHING_RECORDED)


def _price_file(path: str) -> bytes:
    """The processor is sent the content, and checks it. It is never given a path to read."""
    try:
        with open(path, "rb") as file:
            return file.read(_MOST_SENT) or b"\n"  # no body at all would mean the processor's own prices
    except OSError as error:
        raise UserError(f"cannot read the price file {path}: {error.strerror}. Check --prices.") from None


def _summed(rows: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: round(sum(row[name] for row in rows), 9) for name in rows[0]}


@app.command()
def doctor(
    ignore: Annotated[list[str] | None, option("ignore", f"Leave out {', '.join(_CHECKS)}.", metavar="CHECK")] = None,
    since: Since = None,
    until: Until = None,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """Say what would make the number wrong, and how to mend it. The exit status is 3 if anything would."""
    from taskcost_processor.cli.spool import undelivered
    from taskcost_processor.publish.terminal.books import NOTHING_RECORDED, print_findings

    ignored = {name.strip().lower() for names in ignore or () for name in names.split(",")}
    if unknown := ignored - set(_CHECKS):
        raise UserError(f"there is no check {min(unknown)!r:.40}: --ignore takes {', '.join(_CHECKS)}")
    local = [] if "spool" in ignored else undelivered()
    client = Client(store, endpoint)
    try:
        answer = client.get("/api/doctor", since=since, until=until)
    except UserError as error:
        if not local:
            raise
        waiting = f"Undelivered files wait in the spool {local[0]['examples'][0]['folder']}: {local[0]['count']:,}."
        raise UserError(f"{error} {waiting}") from None
    answer["findings"] = [found for found in (*answer["findings"], *local) if found["check"] not in ignored]
    (print_json if as_json else print_findings)(answer)
    period = {name: answer[name] for name in ("since", "until")}
    if not (as_json or answer["findings"] or client.get("/api/export/plan", relation="calls", **period)["rows"]):
        print(NOTHING_RECORDED)
    raise typer.Exit(3 if answer["findings"] else 0)
