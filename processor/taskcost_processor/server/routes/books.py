"""Routes that keep the books."""

from __future__ import annotations

from typing import Any

import orjson

from taskcost_processor.analyse.terms import Parameters
from taskcost_processor.errors import UserError
from taskcost_processor.ledger.inbox import Batch
from taskcost_processor.receive.outcomes import outcomes_from_json
from taskcost_processor.server.processor import Processor, Route


def _add_outcomes(processor: Processor, parameters: Parameters, body: bytes) -> dict[str, Any]:
    try:
        outcomes = outcomes_from_json(orjson.loads(body))
    except orjson.JSONDecodeError as error:
        raise UserError(f"the body must be a JSON list of outcomes ({error})") from None
    processor.ledger.append(Batch(outcomes=outcomes))
    return {"received": len(outcomes)}


ROUTES = (Route("POST", "/api/outcomes", _add_outcomes),)
