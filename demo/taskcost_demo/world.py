"""The simulated tickets, and the hidden facts that decide how each one goes. The same seed gives the same week."""

from __future__ import annotations

import random
from typing import NamedTuple

from taskcost_demo.agent import Ticket

ESCALATION_USD = 6.40
_MEDIAN_STEPS = {"delay": 3.5, "address": 5.0, "damage": 4.0, "split-order": 7.0}


class Facts(NamedTuple):
    ticket: Ticket
    steps_needed: int
    ambiguous: bool  # it takes a three-way search to find the shipment
    leaves_at_step: int | None
    first_answer_is_poor: bool
    customer_objects: bool


def facts(number: int) -> Facts:
    chance = random.Random(number)
    kind = chance.choice(list(_MEDIAN_STEPS))
    ticket = Ticket(number, kind, round(chance.lognormvariate(3.8, 0.9)), f"Ticket {number}: a {kind} problem.")
    return Facts(
        ticket,
        steps_needed=max(2, round(_MEDIAN_STEPS[kind] * chance.lognormvariate(0, 0.6))),
        ambiguous=kind == "split-order" and chance.random() < 0.6,
        leaves_at_step=2 if chance.random() < 0.03 else None,
        first_answer_is_poor=chance.random() < 0.08,
        customer_objects=chance.random() < 0.02,
    )
