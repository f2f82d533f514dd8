"""Fills the templates. Everything that they print is escaped, except the style sheet."""

import base64
import hashlib
from datetime import datetime
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

import jinja2

from taskcost_processor.analyse.terms import Parameters
from taskcost_processor.errors import UserError
from taskcost_processor.publish import formats, tables, tree
from taskcost_processor.publish.page import charts
from taskcost_processor.publish.page.levers import levers_table

_STYLE = (files("taskcost_processor.publish.page") / "templates" / "page.css").read_text("utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_POLICY = f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; form-action 'self'; base-uri 'none'"
# The parameters that the page's own links and forms carry along.
_CARRIED = (
    *("since", "until", "window", "escalation_usd", "failure_usd", "by"),
    *("baseline", "candidate", "pair", "margin", "title", "trace_url"),
)

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("taskcost_processor.publish.page"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    charts=charts, tables=tables, tree=tree, levers_table=levers_table, style=_STYLE, policy=_POLICY
)
for _spell in ("usd", "round_usd", "percent", "number", "seconds", "counted", "visible", "ranged", "not_exact"):
    _templates.filters[_spell] = _templates.globals[_spell] = getattr(formats, _spell)
_templates.filters["moment"] = lambda text: "{0.day} {0:%b %Y, %H:%M}".format(datetime.fromisoformat(text))


class Page:
    def __init__(self, parameters: Parameters, trace_url: str | None) -> None:
        self._parameters, self._trace_url = parameters, parameters.get("trace_url") or trace_url
        if self._trace_url and not (
            self._trace_url.startswith(("http://", "https://")) and "{trace_id}" in self._trace_url
        ):
            raise UserError("a trace URL needs {trace_id} in it, as in http://localhost:16686/trace/{trace_id}")

    def of_period(self, overview: dict[str, Any]) -> str:
        return self._render("period.html", overview)

    def of_task(self, task: dict[str, Any]) -> str:
        return self._render("task.html", {"task": task})

    def of_nothing(self, why: str) -> str:
        return self._render("task.html", {"task": None, "missing": why})

    def _render(self, template: str, values: dict[str, Any]) -> str:
        carried = {name: self._parameters[name] for name in _CARRIED if self._parameters.get(name)}
        return _templates.get_template(template).render(
            values,
            title=self._parameters.get("title") or "Cost per successful task",
            served=not self._parameters.get("saved"),
            carried=carried,
            link=lambda **changed: "?" + urlencode({name: text for name, text in (carried | changed).items() if text}),
            trace_link=self._trace_link,
        )

    def _trace_link(self, trace_id: str | None) -> str | None:
        if not (self._trace_url and trace_id):
            return None
        return self._trace_url.replace("{trace_id}", quote(trace_id, safe=""))
