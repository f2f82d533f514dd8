"""Routes that keep the books."""

import hashlib
import io
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson

from taskcost_processor.analyse import relations
from taskcost_processor.analyse.doctor import doctor
from taskcost_processor.analyse.imported import new_outcomes
from taskcost_processor.analyse.prices import price_list, repricings
from taskcost_processor.analyse.spend import in_local_time, spend
from taskcost_processor.analyse.terms import Parameters, Terms, moment
from taskcost_processor.errors import UserError
from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.inbox import Batch
from taskcost_processor.ledger.reprice import KEPT, Record, Repricing
from taskcost_processor.publish import export
from taskcost_processor.receive.imports import outcomes_from_parquet
from taskcost_processor.receive.outcomes import label, outcomes_from_json
from taskcost_processor.server.processor import Document, Processor, Route, question
from taskcost_semconv.money import to_usd
from taskcost_semconv.pricing import PriceBook, PriceFileError
from taskcost_semconv.times import LATEST, to_rfc3339

_SWITCH = {"true": True, "1": True, "": True, "false": False, "0": False}


def _add_outcomes(processor: Processor, parameters: Parameters, body: bytes) -> dict[str, Any]:
    try:
        outcomes = outcomes_from_json(orjson.loads(body))
    except orjson.JSONDecodeError as error:
        raise UserError(f"the body must be a JSON list of outcomes ({error})") from None
    if _switch(parameters, "dry_run"):
        raise UserError("this route has no dry run, and nothing was stored. `taskcost outcomes import` has one.")
    processor.ledger.append(Batch(outcomes=outcomes))
    return {"received": len(outcomes)}


def _import_outcomes(processor: Processor, parameters: Parameters, body: bytes) -> dict[str, Any]:
    dry_run, outcomes = _switch(parameters, "dry_run"), outcomes_from_parquet(body)
    with processor.ledger.reading() as session:
        new, account = new_outcomes(session, outcomes)
    if not dry_run:
        processor.ledger.append(Batch(outcomes=new))
    return {"dry_run": dry_run, **account}


def _export(session: Session, terms: Terms, parameters: Parameters) -> Document:
    file_format, sink = export.checked_format(parameters.get("format", "csv")), io.BytesIO()
    export.write([relations.rows(session, terms, parameters)], file_format, sink, terms.as_json())
    return Document(export.CONTENT_TYPES[file_format], sink.getvalue())


def _reprice(processor: Processor, parameters: Parameters, body: bytes) -> dict[str, Any]:
    """The body is a price file; without one, the processor's own prices apply.

    To show progress, a client asks for one page after another, and `started` puts them in one record.
    """
    terms = Terms.read(_all_time(parameters), processor.defaults)
    page = Terms.read(
        {edge: parameters.get(f"page_{edge}") or terms.as_json()[edge] for edge in ("since", "until")},
        processor.defaults,
    )
    try:
        started = moment(parameters["started"], "started", terms.now_ns) if "started" in parameters else terms.now_ns
    except ValueError as error:
        raise UserError(str(error)) from None
    book, prices = _price_book(processor, body, label(parameters.get("name")) or "a price file")
    models = sorted({name.strip().lower() for name in parameters.get("model", "").split(",")} - {""})
    scope = " ".join(
        [
            f"calls to {label(', '.join(models))}" if models else "all calls",
            *([f"since {to_rfc3339(terms.since_ns)}"] if terms.since_ns else []),
            *([f"until {to_rfc3339(terms.until_ns)}"] if terms.until_ns < LATEST else []),
        ]
    )
    dry_run = _switch(parameters, "dry_run")
    record = None if dry_run else Record(started, prices, scope)
    repricing = Repricing(book, processor.prices, record, frozenset(models), _switch(parameters, "apply_list"))
    tally = repricing.run(processor.ledger, max(terms.since_ns, page.since_ns), min(terms.until_ns, page.until_ns))
    return {
        "dry_run": dry_run,
        "prices": prices,
        "scope": scope,
        "total": _repriced(sum(tally.values(), Counter())),
        "models": [{"model": model, **_repriced(tally[model])} for model in sorted(tally, key=str)],
    }


def _repriced(sums: Counter[str]) -> dict[str, Any]:
    return {
        "calls": sums["calls"],
        "changed_calls": sums["changed"],
        "unpriced_calls": sums["unpriced"],
        **{f"kept_{reason}": sums[reason] for reason in KEPT},
        "usd_before": to_usd(sums["before"]),
        "usd_after": to_usd(sums["after"]),
    }


def _price_book(processor: Processor, content: bytes, name: str) -> tuple[PriceBook, str]:
    """The prices, and how the record names them."""
    if not content:
        own = f"the processor's {Path(processor.prices.path).name} and " if processor.prices.path else ""
        return processor.prices, own + price_list()
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "prices.toml")
        copy.write_bytes(content)
        try:
            book = PriceBook(copy)
        except PriceFileError as error:
            raise UserError(str(error).replace(str(copy), name)) from None
    return book, f"{name} (sha256 {hashlib.sha256(content).hexdigest()[:12]}) and {price_list()}"


def _switch(parameters: Parameters, name: str) -> bool:
    if (given := parameters.get(name, "false").lower()) not in _SWITCH:
        raise UserError(f"{name} must be true or false, not {given!r:.40}")
    return _SWITCH[given]


def _all_time(parameters: Parameters) -> Parameters:
    return {**parameters, "since": parameters.get("since") or to_rfc3339(0)}


def _adjusted(route: Route, adjust: Callable[[Parameters], Parameters]) -> Route:
    return route._replace(answer=lambda processor, parameters, body: route.answer(processor, adjust(parameters), body))


ROUTES = (
    Route("POST", "/api/outcomes", _add_outcomes),
    Route("POST", "/api/outcomes/import", _import_outcomes),
    _adjusted(question("/api/export", _export), _all_time),
    _adjusted(question("/api/export/plan", relations.plan), _all_time),
    _adjusted(question("/api/spend", spend), in_local_time),
    Route("POST", "/api/reprice", _reprice),
    question("/api/repricings", lambda session, terms, parameters: {"repricings": repricings(session)}),
    question("/api/doctor", doctor),
)
