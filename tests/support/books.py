"""A processor without its listeners, for tests of the ledger and of analysis."""

import json

from support.otlp import request
from taskcost_processor.server.processor import Document, Processor
from taskcost_processor.server.routes import ROUTES


class Books:
    def __init__(self, store, **settings):
        self.store, self._settings = store, settings
        self.processor = Processor(store, **settings)

    def restart(self):
        self.processor.close()
        self.processor = Processor(self.store, **self._settings)

    def send(self, *spans, library="test"):
        """Returns what was refused."""
        return self.send_request(request(spans, library))

    def send_request(self, body):
        batch, (refused,) = self.processor.normalise([body])
        self.processor.ledger.append(batch)
        return refused

    def ask(self, method, path, body=b"", **parameters):
        (route,) = (route for route in ROUTES if (route.method, route.path) == (method, path))
        answer = route.answer(self.processor, {name: str(value) for name, value in parameters.items()}, body)
        return answer if isinstance(answer, Document) else json.loads(json.dumps(answer, allow_nan=False))

    def outcomes(self, *outcomes):
        return self.ask("POST", "/api/outcomes", json.dumps(outcomes).encode())

    def judge(self, task_id, verdict, **more):
        return self.outcomes({"task_id": task_id, "outcome": verdict, **more})

    def report(self, **parameters):
        return self.ask("GET", "/api/report", **parameters)

    def total(self, **parameters):
        return self.report(**parameters)["total"]

    def task(self, task_id):
        return self.ask("GET", "/api/tasks/{id}", id=task_id)

    def sql(self, query, **parameters):
        with self.processor.ledger.reading() as session:
            return session.rows(query, **parameters)
