"""Turns a request and its reply into the attributes of a call: who answered, what was used and what it cost."""

import json
from functools import reduce
from typing import Any

from taskcost import faults
from taskcost.context.state import Frame
from taskcost.metering.estimate import likely_input_tokens, tokens_in
from taskcost.metering.exchange import Reply, Request
from taskcost.records import Record
from taskcost.runtime import runtime
from taskcost_semconv import attributes as names
from taskcost_semconv.cost import UNPRICED, Cost
from taskcost_semconv.usage import Usage

_BEDROCK = "aws.bedrock"


def open_record(request: Request, frame: Frame) -> Record:
    operation, model = request.api.operation, request.model
    record = Record("call", f"{operation} {model}" if model else operation, frame)
    attributes = record.attributes
    attributes[names.OPERATION] = operation
    if request.provider:
        attributes[names.PROVIDER] = request.provider
    if model:
        attributes[names.REQUEST_MODEL] = model
    if names.CALL_ROLE not in frame.marks:
        attributes[names.CALL_ROLE] = "agent"
    if frame.run:
        frame.run.worked = True
    return record


def write_bill(request: Request, reply: Reply, record: Record) -> tuple[int, int]:
    """Returns the nanos and tokens to charge. Never raises: a call that cannot be priced is unpriced."""
    attributes = record.attributes
    try:
        provider = request.provider
        if reply.provider and request.provider_assumed:
            provider = attributes[names.PROVIDER] = reply.provider
        if reply.model:
            if provider == _BEDROCK:
                reply.model = _billed_name(request, reply.model)
            attributes[names.RESPONSE_MODEL] = reply.model
        if reply.id:
            attributes[names.RESPONSE_ID] = reply.id
        usage = reply.usage or request.usage
        exact = reply.final or (reply.usage is None and usage is not None)
        if not exact:
            if usage is None and not request.api.estimable:
                cost = UNPRICED if reply.reported_nanos is None else UNPRICED.as_reported(reply.reported_nanos)
                cost.write(attributes)
                return cost.total, 0
            usage = _estimate(request, reply)
            attributes[names.USAGE_ESTIMATED] = True
        usage = usage or Usage()
        if request.region and not usage.region:
            usage.region = request.region
        usage.write(attributes)
        if reply.parts and exact and reply.reported_nanos is None:
            cost = _priced_parts(request, reply, provider, record)
        else:
            rates = runtime.prices.rates(
                provider, request.model, reply.model, usage.tier, usage.region, record.start_ns
            )
            cost = rates.cost(usage) if rates else UNPRICED
            if reply.reported_nanos is not None:
                cost = cost.as_reported(reply.reported_nanos)
            elif not exact or (reply.summed and rates and rates.is_long(usage)):
                cost = cost.estimated()
        cost.write(attributes)
        return cost.total, usage.tokens
    except Exception:
        faults.note("pricing a call")
        attributes[names.COST_SOURCE] = "unpriced"
        return 0, 0


def _billed_name(request: Request, answered: str) -> str:
    """Bedrock bills by the whole id that was asked for, and its replies leave out the prefix."""
    return request.model if request.provider == _BEDROCK and request.model and answered in request.model else answered


def _estimate(request: Request, reply: Reply) -> Usage:
    usage = reply.usage or Usage(likely_input_tokens(request))
    usage.output = max(usage.output, tokens_in(reply.output_characters))
    usage.tier = usage.tier or request.tier
    if "web_searches" not in (usage.details or ()):
        usage.add_detail("web_searches", reply.searches_seen)
    return usage


def _priced_parts(request: Request, reply: Reply, provider: str, record: Record) -> Cost:
    costs, written = [], []
    for model, usage in reply.parts or ():
        answered = _billed_name(request, model) if model else reply.model
        asked = request.model if answered == reply.model else answered
        usage.region = usage.region or request.region
        cost = runtime.prices.cost(usage, provider, asked, answered, record.start_ns)
        part: dict[str, Any] = {names.REQUEST_MODEL: asked, names.RESPONSE_MODEL: answered}
        usage.write(part)
        cost.write(part)
        costs.append(cost)
        written.append({name: value for name, value in part.items() if value is not None})
    record.attributes[names.PARTS] = json.dumps(written, separators=(",", ":"))
    return reduce(Cost.plus, costs)
