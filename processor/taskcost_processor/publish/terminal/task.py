"""One task in a terminal, as a tree of attempts, branches and calls."""

from typing import Any

from rich.tree import Tree

from taskcost_processor.publish.terminal.console import console
from taskcost_processor.publish.tree import Node, task_note, task_tree


def print_task(task: dict[str, Any]) -> None:
    root = task_tree(task)
    out = console()
    out.print(_grown(Tree("  ".join([root.name, task["status"], root.cost, *root.facts])), root))
    out.print(task_note(task))


def _grown(tree: Tree, node: Node) -> Tree:
    for child in node.children:
        _grown(tree.add("  ".join(filter(None, [child.name, child.cost, *child.facts]))), child)
    return tree
