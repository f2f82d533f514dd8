"""Sends each kind of step to the cheapest model that can do it."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from taskcost.context.state import current_frame
from taskcost.control.budget import BudgetExceeded
from taskcost.control.events import Event, Measured
from taskcost.control.modes import ASYNC, BLOCKING, Mode, NeedsAsync, run_blocking
from taskcost_semconv import attributes as names

Errors = type[Exception] | tuple[type[Exception], ...]

# On each record made in a cascade: a JSON list of [step type, models, whether this is the top one], outermost first.
_PATH = f"{names.CONTROL}cascade.path"


class Cascade:
    """`routes` gives each step type its models, cheapest first. A step type that it lacks takes `default`.

    An answer is taken if its confidence is at least `threshold`. An error in `escalate_on` passes the step to the next
    model; any other error, and any from the top model, is raised.
    """

    def __init__(
        self,
        routes: Mapping[str, str | Sequence[str]],
        *,
        default: str | Sequence[str] | None = None,
        threshold: float | None = None,
        escalate_on: Errors = (),
    ) -> None:
        self._routes = {step: _ladder(models) for step, models in routes.items()}
        self._default = None if default is None else _ladder(default)
        self._threshold, self._escalate_on = threshold, escalate_on

    def run[T](
        self,
        step: str,
        ask: Callable[[str], T],
        *,
        validate: Callable[[T], object] | None = None,
        confidence: Callable[[T], float | None] | None = None,
    ) -> T:
        """Call `ask(model)` with each model in turn, and return the first answer that passes, or else the top model's.

        An answer fails if `validate` returns something false, if `confidence` is too low or None, or if either cannot
        read it and raises ValueError, LookupError, TypeError or AttributeError.
        """
        answer: T = run_blocking(self._run(BLOCKING, step, ask, validate, confidence))
        return answer

    async def run_async[T](
        self,
        step: str,
        ask: Callable[[str], Awaitable[T]],
        *,
        validate: Callable[[T], object] | None = None,
        confidence: Callable[[T], float | Awaitable[float | None] | None] | None = None,
    ) -> T:
        """As `run`. `validate` and `confidence` may be async too."""
        answer: T = await self._run(ASYNC, step, ask, validate, confidence)
        return answer

    async def _run(self, mode: Mode, step: str, ask: Any, validate: Any, confidence: Any) -> Any:
        models = self._routes.get(step, self._default)
        if models is None:
            raise ValueError(f"no route for the step type {step!r:.40}: use {', '.join(self._routes)}, or set default=")
        if confidence and self._threshold is None:
            raise ValueError("confidence needs something to be compared with: give the Cascade a threshold=")
        if len(models) > 1 and not (validate or confidence or self._escalate_on):
            raise ValueError(f"the step type {step!r:.40} could never escalate: give validate= or confidence=")

        ladder, enclosing = " > ".join(models), json.loads(current_frame.get().marks.get(_PATH, "[]"))
        event, result, first_usd, why, tier = Event("cascade", step), "error", None, None, 0
        try:
            for tier, model in enumerate(models):
                top = tier == len(models) - 1
                measured = Measured({_PATH: json.dumps([*enclosing, [str(step), ladder, top]], separators=(",", ":"))})
                with measured:
                    try:
                        answer = await mode.call(ask, model)
                    except self._escalate_on as error:
                        if top or isinstance(error, BudgetExceeded | NeedsAsync):
                            raise
                        why = "error"
                        continue
                    if not tier and (usd := measured.usd) is not None:
                        first_usd = float(f"{usd:.3g}")  # only a weight, and few values are quick to group by
                    if top or not (failed := await self._failed_check(mode, answer, validate, confidence)):
                        result = "top" if top else "accepted"
                        return answer
                    why = failed
        finally:
            told = {"model": models[tier], "result": result, "escalated": tier > 0, "why": why, "first_usd": first_usd}
            event.end(name=str(step), models=ladder, **told)

    async def _failed_check(self, mode: Mode, answer: Any, validate: Any, confidence: Any) -> str | None:
        check = "validator"
        try:
            if validate and not await mode.call(validate, answer):
                return check
            check = "confidence"
            if confidence and not await mode.call(confidence, answer) >= self._threshold:  # NaN and None fail too
                return check
        except NeedsAsync:
            raise
        except ValueError, LookupError, TypeError, AttributeError:
            return check
        return None


def _ladder(models: str | Sequence[str]) -> tuple[str, ...]:
    ladder = (models,) if isinstance(models, str) else tuple(models)
    if not ladder or not all(isinstance(model, str) and model for model in ladder):
        raise ValueError(f"a route is a model's name, or a list of names from the cheapest up, not {models!r:.60}")
    return ladder
