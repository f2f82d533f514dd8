"""The names on the wire. The attribute reference in the docs is generated from `MEANINGS`."""

from typing import Literal, get_args

Verdict = Literal["accepted", "rejected", "escalated"]
EndedReason = Literal["completed", "budget_exhausted", "no_progress", "tool_failure", "error", "abandoned", "suspended"]

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)  # from best to worst
ENDED_REASONS: tuple[EndedReason, ...] = get_args(EndedReason)
NOT_FAILURES: tuple[EndedReason, ...] = ("completed", "suspended")
KINDS = ("task", "run", "call", "tool", "outcome", "rollup", "labels")
COST_SOURCES = ("listed", "custom", "reported", "estimated", "unpriced")

MAX_ID_LENGTH = 512

MEANINGS: dict[str, str] = {}


def _name(name: str, meaning: str) -> str:
    MEANINGS[name] = meaning
    return name


def _one_of(values: tuple[str, ...]) -> str:
    return ", ".join(f"`{value}`" for value in values)


KIND = _name(
    "taskcost.kind",
    f"{_one_of(KINDS)}. Absent on a span with usage, it is `call`. A `labels` span changes the labels that it carries, "
    "whatever later spans of the task repeat, until another does or a new `task` span starts.",
)
RECORD_ID = _name(
    "taskcost.record.id",
    "Makes a record count once, whichever route it takes. One of 32 characters is taken to be random, and is matched "
    "within an hour of its start; any other, at any time.",
)
FORWARD = _name("taskcost.forward", "True where the sender has no tracing, so the processor forwards the span.")
FORWARDED_BY = _name("taskcost.forwarded_by", "Set by a processor on what it forwards, so that a loop ends.")
ROLLUP = _name("taskcost.rollup.", "A task's totals, on the `rollup` span that a processor [publishes](backends.md).")

TASK_ID = _name("taskcost.task.id", f"The task: a string or integer of up to {MAX_ID_LENGTH} characters.")
TASK_TYPE = _name("taskcost.task.type", "The kind of work, such as `refund`.")
TASK_VARIANT = _name("taskcost.task.variant", "The configuration under comparison.")
TASK_VALUE = _name("taskcost.task.value", "What the task is worth, in any one unit.")
TAG = _name("taskcost.tag.", "A label of your own.")

RUN_ID = _name("taskcost.run.id", "The run. Without it, the trace is the run.")
RUN_ATTEMPT = _name("taskcost.run.attempt", "1, 2, 3 and so on. Above 1, the run is a retry.")
RUN_PARENT_ID = _name("taskcost.run.parent_id", "On a branch, the run that forked it.")
RUN_BRANCH = _name("taskcost.run.branch", "On a branch, its name.")
RUN_ENDED_REASON = _name("taskcost.run.ended_reason", f"{_one_of(ENDED_REASONS)} (paused for a person).")
RUN_CALLS = _name("taskcost.run.calls", "On a run's span, the model calls it made, so that missing ones show.")

CALL_ROLE = _name("taskcost.call.role", "`agent` or `evaluator`.")
CONTROL = _name("taskcost.control.", "What a [budget](budget.md) or [another lever](control.md) did.")

OPERATION = _name("gen_ai.operation.name", "As in the GenAI conventions.")
PROVIDER = _name("gen_ai.provider.name", "Who bills the call.")
REQUEST_MODEL = _name("gen_ai.request.model", "The model or deployment asked for.")
RESPONSE_MODEL = _name("gen_ai.response.model", "The model that answered.")
RESPONSE_ID = _name("gen_ai.response.id", "The provider's id for the reply.")
TOOL_NAME = _name("gen_ai.tool.name", "On a tool's span, its name.")
ERROR_TYPE = _name("error.type", "The class of the exception that ended the span.")

INPUT_TOKENS = _name("gen_ai.usage.input_tokens", "All input, including both cache counts.")
CACHE_READ_TOKENS = _name("gen_ai.usage.cache_read.input_tokens", "Input read from the prompt cache.")
CACHE_WRITE_TOKENS = _name("gen_ai.usage.cache_write.input_tokens", "Input written to the prompt cache.")
OUTPUT_TOKENS = _name("gen_ai.usage.output_tokens", "All output, including reasoning.")
REASONING_TOKENS = _name("gen_ai.usage.reasoning.output_tokens", "The part of the output that was reasoning.")
USAGE = _name("taskcost.usage.", "A further count that changes the price, such as `cache_write_1h` or `web_searches`.")
USAGE_TIER = _name("taskcost.usage.tier", "The service tier, unless it is the standard one.")
USAGE_REGION = _name("taskcost.usage.region", "The region, where it changes the price.")
USAGE_ESTIMATED = _name("taskcost.usage.estimated", "True where the counts are an estimate, as for a cut stream.")
PARTS = _name("taskcost.call.parts", "For a call billed in several parts, a JSON list of each part's attributes.")

COST = _name("taskcost.cost.usd", "The whole cost, in dollars. A cost that the sender gives is kept.")
COST_INPUT = _name("taskcost.cost.input_usd", "The part for uncached input.")
COST_CACHE_WRITE = _name("taskcost.cost.cache_write_usd", "The part for cache writes.")
COST_CACHE_READ = _name("taskcost.cost.cache_read_usd", "The part for cache reads.")
COST_OUTPUT = _name("taskcost.cost.output_usd", "The part for output.")
COST_FEES = _name("taskcost.cost.fees_usd", "The rest: searches, other fees, and what cannot be split.")
COST_SOURCE = _name("taskcost.cost.source", f"{_one_of(COST_SOURCES)}.")

OUTCOME = _name("taskcost.outcome", f"{_one_of(VERDICTS)}: on a span of its own, or on any span with a task id.")
OUTCOME_AT = _name("taskcost.outcome.at", "When the verdict was given, in RFC 3339. By default, the span's end.")
OUTCOME_USD = _name("taskcost.outcome.usd", "What people's work on the task cost.")
OUTCOME_CRITERION = _name("taskcost.outcome.criterion", "The definition of success that was applied.")
OUTCOME_CORRECTION = _name("taskcost.outcome.correction", "True where the verdict replaces all earlier ones.")
OUTCOME_PRESENTED_AT = _name("taskcost.outcome.presented_at", "When a task that no agent ran arrived, in RFC 3339.")
