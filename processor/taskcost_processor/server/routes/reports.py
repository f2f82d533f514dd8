"""Routes that give the measure."""

from taskcost_processor.analyse.report import report
from taskcost_processor.analyse.task import task
from taskcost_processor.server.processor import question

ROUTES = (question("/api/report", report), question("/api/tasks/{id}", task))
