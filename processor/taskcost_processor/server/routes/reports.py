"""Routes that give the measure."""

from taskcost_processor.analyse.compare import compare
from taskcost_processor.analyse.overview import overview
from taskcost_processor.analyse.report import report
from taskcost_processor.analyse.tail import tail
from taskcost_processor.analyse.task import task
from taskcost_processor.analyse.terms import Parameters, Terms
from taskcost_processor.analyse.whatif import whatif
from taskcost_processor.errors import NotFound
from taskcost_processor.server.processor import Document, Processor, Route, question


def _page(processor: Processor, parameters: Parameters, body: bytes) -> Document:
    from taskcost_processor.publish.page import Page  # only the page needs Jinja

    terms, page = Terms.read(parameters, processor.defaults), Page(parameters, processor.trace_url)
    try:
        with processor.ledger.reading() as session:
            if task_id := parameters.get("task"):
                html = page.of_task(task(session, terms, {"id": task_id}))
            else:
                html = page.of_period(overview(session, terms, parameters))
    except NotFound as error:
        if parameters.get("saved"):
            raise
        html = page.of_nothing(str(error))  # a slip in one of the page's own forms
    return Document("text/html; charset=utf-8", html.encode())


ROUTES = (
    Route("GET", "/", _page),
    question("/api/report", report),
    question("/api/compare", compare),
    question("/api/tail", tail),
    question("/api/whatif", whatif),
    question("/api/tasks/{id}", task),
)
