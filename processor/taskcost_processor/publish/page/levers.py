"""The report's levers as one table: what each did, and how the tasks it touched turned out."""

from collections.abc import Iterator

from taskcost_processor.publish.formats import counted, number, percent, ranged, usd, visible
from taskcost_processor.publish.tables import Answer, Cell, Line, Table


def levers_table(levers: Answer, settled: bool) -> Table:
    def line(name: str, effect: str, entry: Answer) -> Line:
        known = entry["settled_success_rate"] if settled else None
        success = ranged(entry, "success_rate", percent) if known is None else percent(known)
        return Line(name, [Cell(effect), Cell(number(entry["tasks"])), Cell(success)])

    return Table(["Lever", "What it did", "Tasks", "Their success"], [line(*lever) for lever in _levers(levers)])


def _levers(levers: Answer) -> Iterator[tuple[str, str, Answer]]:
    budget = levers["budget"]
    for key, did in (("trips", "Tripped"), ("would_trips", "Would have tripped")):
        for entry in budget[key]:
            yield f"Budget: {visible(entry['dimension'])}", f"{did} {counted(entry['count'], 'time')}", entry
    if entry := budget["extensions"]:
        yield "Budget", f"Extended {counted(entry['count'], 'time')}", entry
    if entry := budget["lowered_limits"]:
        yield "Budget", f"Lowered the output limit of {counted(entry['count'], 'call')}", entry
    for entry in levers["cascades"]:
        effect = f"{percent(entry['escalation_rate'])} of {counted(entry['steps'], 'step')} went to a dearer model"
        yield f"Cascade: {visible(entry['name'])}", effect + _saved(entry["saved_usd"], "the top model alone"), entry
    if entry := levers["prompt_cache"]:
        effect = f"{percent(entry['hit_ratio'])} of input was read from it"
        yield "Prompt cache", effect + _saved(entry["net_saving_usd"], "no cache"), entry
    for entry in levers["caches"]:
        effect = f"{percent(entry['hit_rate'])} of {counted(entry['lookups'], 'lookup')} hit"
        yield f"Cache: {visible(entry['name'])}", f"{effect}; avoided {usd(entry['avoided_usd'])}", entry
    for entry in levers["early_exits"]:
        yield f"Early exit: {visible(entry['reason'])}", f"Ended {counted(entry['count'], 'loop')}", entry


def _saved(amount: float | None, other: str) -> str:
    return "" if amount is None else f"; cost {usd(abs(amount))} {'more' if amount < 0 else 'less'} than {other}"
