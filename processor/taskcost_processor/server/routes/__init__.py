"""The API. The HTTP server and the commands that open a store themselves both answer from this table."""

from taskcost_processor.server.routes import books, reports

ROUTES = (*reports.ROUTES, *books.ROUTES)
