"""The report's part on cascades, caches, early exits and budgets. A lever that nobody used is left out."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rich.console import Console

from taskcost_processor.publish.formats import counted, number, percent, ranged, usd, visible
from taskcost_processor.publish.terminal.fitting import fitted

type Figures = dict[str, Any]
type Success = Callable[[Figures], str]


class _Section(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    notes: list[str]


def print_levers(out: Console, levers: Figures, settled: bool) -> None:
    def success(entry: Figures) -> str:
        if settled and entry["settled_success_rate"] is not None:
            return percent(entry["settled_success_rate"])
        return ranged(entry, "success_rate", percent)

    makers = (_cascades, _prompt_cache, _breaks, _caches, _early_exits, _budget)
    sections = [section for make in makers if (section := make(levers, success)).rows]
    if sections:
        basis = ", young ones too. Success is that of the settled ones" if settled else ""
        out.print(f"\nWhat the levers did in the period's tasks{basis}", style="bold")
    for section in sections:
        out.line()
        out.print(fitted(section.headings, section.rows, out.width))
        for note in section.notes:
            out.print(note)


def _cascades(levers: Figures, success: Success) -> _Section:
    cascades = levers["cascades"]
    names = [cascade["name"] for cascade in cascades]
    rows, notes = [], []
    for cascade in cascades:
        models = [visible(model) for model in cascade["models"]]
        name = visible(cascade["name"]) + (f" ({' > '.join(models)})" if names.count(cascade["name"]) > 1 else "")
        costs = usd(cascade["usd_per_step"]), usd(cascade["direct_usd_per_step"])
        shares = percent(cascade["escalation_rate"]), *costs, success(cascade), success(cascade["never_escalated"])
        rows.append([name, number(cascade["steps"]), *shares])
        if cascade["costs_more_than_direct"]:
            notes.append(
                f"The cascade {name} costs more than going straight to {models[-1]}: "
                f"{costs[0]} a step against {costs[1]}, or {usd(-cascade['saved_usd'])} in all."
            )
        if unpriced := cascade["unpriced_calls"]:
            notes.append(f"The cost of {name} leaves out {counted(unpriced, 'unpriced call')}.")
    headings = ["Cascade", "Steps", "Escalated", "Per step", "Top model alone", "Success", "If never escalated"]
    return _Section(headings, rows, notes)


def _prompt_cache(levers: Figures, success: Success) -> _Section:
    cache, rows, notes = levers["prompt_cache"], [], []
    if cache and cache["tasks"]:
        amounts = (usd(cache[name]) for name in ("read_saving_usd", "write_premium_usd", "net_saving_usd"))
        rows.append([counted(cache["tasks"], "task"), percent(cache["hit_ratio"]), *amounts, success(cache)])
        if (cache["net_saving_usd"] or 0) < 0:
            notes.append("The prompt cache costs more than it saves: too little of what is written is read again.")
        if unpriced := cache["unpriced_tokens"]:
            notes.append(f"The saving leaves out {counted(unpriced, 'cached token')} with no price to compare.")
    return _Section(["Prompt cache", "Hit ratio", "Reads saved", "Write premium", "Net saving", "Success"], rows, notes)


def _breaks(levers: Figures, success: Success) -> _Section:
    most, breaks = 5, levers["prompt_cache"]["breaks"] if levers["prompt_cache"] else []
    rows = [_counted(visible(entry["part"]), entry, success) for entry in breaks[:most]]
    rest = sum(entry["count"] for entry in breaks[most:])
    notes = [f"Other messages broke it in {counted(rest, 'call')}."] if rest else []
    return _Section(["Prefix broken by", "Calls", "Tasks", "Success"], rows, notes)


def _caches(levers: Figures, success: Success) -> _Section:
    rows, notes = [], []
    for cache in levers["caches"]:
        name = visible(cache["name"])
        counts = number(cache["lookups"]), number(cache["hits"]), percent(cache["hit_rate"])
        rows.append([name, *counts, usd(cache["avoided_usd"]), success(cache), success(cache["without_hits"])])
        if remarks := list(_cache_remarks(cache)):
            notes.append(f"{name}: {'; '.join(remarks)}.")
    return _Section(["Result cache", "Calls", "Hits", "Hit rate", "Avoided", "Success", "If no hit"], rows, notes)


def _cache_remarks(cache: Figures) -> Iterator[str]:
    for name, noun, remark in (
        ("similar_hits", "hit", "by similarity"),
        ("unpriced_hits", "hit", "whose avoided cost is unknown"),
        ("stale", "stale result", "refused"),
        ("uncacheable", "call", "that could not be cached (the application's log says why)"),
    ):
        if cache[name]:
            yield f"{counted(cache[name], noun)} {remark}"


def _early_exits(levers: Figures, success: Success) -> _Section:
    rows = [_counted(visible(entry["reason"]).replace("_", " "), entry, success) for entry in levers["early_exits"]]
    return _Section(["Early exit", "Times", "Tasks", "Success"], rows, [])


def _budget(levers: Figures, success: Success) -> _Section:
    budget = levers["budget"]
    entries = [
        *((f"tripped on {visible(entry['dimension'])}", entry) for entry in budget["trips"]),
        *((f"would have tripped on {visible(entry['dimension'])}", entry) for entry in budget["would_trips"]),
        ("extended", budget["extensions"]),
        ("output limit lowered", budget["lowered_limits"]),
    ]
    rows = [_counted(name, entry, success) for name, entry in entries if entry]
    return _Section(["Budget", "Times", "Tasks", "Success"], rows, [])


def _counted(name: str, entry: Figures, success: Success) -> list[str]:
    return [name, number(entry["count"]), number(entry["tasks"]), success(entry)]
