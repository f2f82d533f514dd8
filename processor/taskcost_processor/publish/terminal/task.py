"""One task in a terminal, as a tree of attempts, branches and calls."""

from __future__ import annotations

from typing import Any

from rich.tree import Tree

from taskcost_processor.publish.formats import counted, not_exact, seconds, usd, visible
from taskcost_processor.publish.terminal.console import console

_MOST_STEPS_IN_A_RUN = 200


def print_task(task: dict[str, Any]) -> None:
    labels = {name: task.get(name) for name in ("type", "variant", "value")} | task.get("tags", {})
    described = "  ".join(visible(f"{name}={label}") for name, label in labels.items() if label is not None)
    tree = Tree(f"{visible(task['task_id'])}  {task['status']}  {usd(task['usd'])}  {described}".rstrip())
    nodes: dict[str, Tree] = {}
    events = [(run["started_at"], 0, run, None) for run in task["runs"]]
    for run in task["runs"]:
        events += [(step["started_at"], 1, run, step) for step in run["steps"][:_MOST_STEPS_IN_A_RUN]]
    for _, _, run, step in sorted(events, key=lambda event: (event[0].rstrip("Z"), event[1])):
        if step:
            nodes[run["run_id"]].add(_step(step))
        else:
            nodes[run["run_id"]] = nodes.get(run["parent_run_id"], tree).add(_run(run))
    for run in task["runs"]:
        if (hidden := len(run["steps"]) - _MOST_STEPS_IN_A_RUN) > 0:
            nodes[run["run_id"]].add(f"and {hidden:,} more; --json has them all")
    for outcome in task["outcomes"]:
        people = "" if outcome["usd"] is None else f"  people {usd(outcome['usd'])}"
        tree.add(
            f"{'correction' if outcome['correction'] else 'verdict'} {outcome['outcome']}  {outcome['at']}{people}"
        )
    out = console()
    out.print(tree)
    if "calls" in task:
        out.print(not_exact(task))
    else:
        out.print("No span of this task has arrived. Its verdict is kept, and will be joined if one does.")


def _run(run: dict[str, Any]) -> str:
    if run["parent_run_id"]:
        name = f"branch {visible(run['branch'])}"
    else:
        name = f"attempt {run['attempt']}" + (" (retry)" if run["retry"] else "")
    ended = visible(run["ended_reason"] or "no end reported")
    return f"{name}  {usd(run['usd'])}  {counted(run['calls'], 'call')}  {seconds(run['seconds'])}  {ended}"


def _step(step: dict[str, Any]) -> str:
    words = [f"{'tool ' if step['kind'] == 'tool' else ''}{visible(step['name'])}"]
    words.append("unpriced" if step["usd"] is None else usd(step["usd"]))
    words.append(", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in step["tokens"].items() if count))
    words += [word for word in (step["role"], step["source"]) if word in ("evaluator", "estimated")]
    words += [visible(f"{name}={value}") for name, value in step["control"].items()]
    return "  ".join(filter(None, words))
