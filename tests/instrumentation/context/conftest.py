import pytest

from support.applications import applications, gate, processor  # noqa: F401


@pytest.fixture
def charged(recorded):
    """The task that each tool call was charged to, by the tool's name."""
    return lambda: {tool["gen_ai.tool.name"]: tool.get("taskcost.task.id") for tool in recorded.of("tool")}
