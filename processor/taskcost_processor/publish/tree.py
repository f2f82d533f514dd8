"""One task as a tree of attempts, branches and calls, for the terminal and the page alike."""

from dataclasses import dataclass, field
from typing import Any

from taskcost_processor.publish.formats import counted, not_exact, seconds, usd, visible

_MOST_STEPS_IN_A_RUN = 200
_DEEPEST = 20  # a branch below this starts again at the top


@dataclass
class Node:
    name: str
    cost: str = ""
    facts: list[str] = field(default_factory=list)
    trace_id: str | None = None
    depth: int = 0
    children: list[Node] = field(default_factory=list)


def task_tree(task: dict[str, Any]) -> Node:
    labels = {"type": task.get("type"), "variant": task.get("variant")}
    labels |= {"value": None if task.get("value") is None else f"{task['value']:.10g}"} | task.get("tags", {})
    described = [visible(f"{name}={label}") for name, label in labels.items() if label is not None]
    root = Node(visible(task["task_id"]), usd(task["usd"]), described, task.get("trace_id"))
    nodes: dict[str, Node] = {}
    events = [(run["started_at"], 0, run, None) for run in task["runs"]]
    for run in task["runs"]:
        events += [(step["started_at"], 1, run, step) for step in run["steps"][:_MOST_STEPS_IN_A_RUN]]
    for _, _, run, step in sorted(events, key=lambda event: (event[0].rstrip("Z"), event[1])):
        if step:
            nodes[run["run_id"]].children.append(_step(step))
            continue
        parent = nodes.get(run["parent_run_id"], root)
        parent = parent if parent.depth < _DEEPEST else root
        nodes[run["run_id"]] = _run(run, parent.depth + 1)
        parent.children.append(nodes[run["run_id"]])
    for run in task["runs"]:
        if (hidden := len(run["steps"]) - _MOST_STEPS_IN_A_RUN) > 0:
            nodes[run["run_id"]].children.append(Node(f"and {hidden:,} more; `show --json` has them all"))
    for outcome in task["outcomes"]:
        name = f"{'correction' if outcome['correction'] else 'verdict'} {outcome['outcome']}"
        people = [] if outcome["usd"] is None else [f"people {usd(outcome['usd'])}"]
        criterion = [] if outcome["criterion"] is None else [visible(outcome["criterion"])]
        root.children.append(Node(name, "", [f"{outcome['at'][:19]}Z", *people, *criterion]))
    return root


def task_note(task: dict[str, Any]) -> str:
    if "calls" in task:
        return not_exact(task)
    return "No span of this task has arrived. Its verdict is kept, and will be joined if one does."


def _run(run: dict[str, Any], depth: int) -> Node:
    if run["parent_run_id"]:
        name = f"branch {visible(run['branch'])}"
    else:
        name = f"attempt {run['attempt']}" + (" (retry)" if run["retry"] else "")
    facts = [counted(run["calls"], "call"), seconds(run["seconds"]), visible(run["ended_reason"] or "no end reported")]
    return Node(name, usd(run["usd"]), facts, run["trace_id"], depth)


def _step(step: dict[str, Any]) -> Node:
    facts = [", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in step["tokens"].items() if count)]
    facts += [word for word in (step["role"], step["source"]) if word in ("evaluator", "estimated")]
    facts += [visible(f"{name}={value}") for name, value in step["control"].items()]
    name = f"{'tool ' if step['kind'] == 'tool' else ''}{visible(step['name'])}"
    return Node(name, "unpriced" if step["usd"] is None else usd(step["usd"]), list(filter(None, facts)))
