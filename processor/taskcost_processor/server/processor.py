"""One ledger with its settings: what the API and the commands both work on."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from taskcost_processor.analyse.terms import Defaults, Parameters, Terms
from taskcost_processor.errors import UserError
from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.store import Ledger
from taskcost_processor.receive.normalise import Normaliser
from taskcost_semconv.pricing import PriceBook, PriceFileError


class Processor:
    def __init__(
        self,
        store: str,
        *,
        create: bool = True,
        defaults: Defaults | None = None,
        prices: str | None = None,
        task_attributes: Sequence[str] = (),
        trace_url: str | None = None,
    ) -> None:
        if trace_url and not (trace_url.startswith(("http://", "https://")) and "{trace_id}" in trace_url):
            raise UserError("--trace-url must be a URL with {trace_id} in it: http://localhost:16686/trace/{trace_id}")
        self.trace_url = trace_url or None
        self.defaults = defaults or Defaults()
        Terms.read({}, self.defaults)  # a bad setting should stop the start, not the first question
        try:
            self.prices = PriceBook(prices)
        except PriceFileError as error:
            raise UserError(str(error)) from None
        named = [name.strip() for given in task_attributes for name in given.split(",")]
        self.normalise = Normaliser(self.prices, list(filter(None, named)))
        self.ledger = Ledger(store, create=create)

    def close(self) -> None:
        self.ledger.close()


class Document(NamedTuple):
    """An answer that is not JSON."""

    content_type: str
    content: bytes


class Route(NamedTuple):
    """`answer` runs on a worker thread. Its parameters are those of the query and the path; it returns JSON values."""

    method: str
    path: str
    answer: Callable[[Processor, Parameters, bytes], Any]


def question(path: str, analyse: Callable[[Session, Terms, Parameters], Any]) -> Route:
    def answer(processor: Processor, parameters: Parameters, body: bytes) -> Any:
        terms = Terms.read(parameters, processor.defaults)
        with processor.ledger.reading() as session:
            return analyse(session, terms, parameters)

    return Route("GET", path, answer)
