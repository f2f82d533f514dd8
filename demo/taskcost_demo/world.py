"""The simulated tickets, and the hidden facts that decide how each one goes. The same seed gives the same week."""

import random
from typing import NamedTuple

from taskcost_demo.agent import Ticket

_SHARE_HARD = {"delay": 0.03, "address": 0.12, "damage": 0.06, "split-order": 0.25}


class Facts(NamedTuple):
    ticket: Ticket
    calls_needed: int
    ambiguous: bool  # it takes a three-way search to find the shipment
    leaves_at_step: int | None
    first_answer_is_poor: bool
    customer_objects: bool


def facts(number: int) -> Facts:
    chance = random.Random(number)
    kind = chance.choice(list(_SHARE_HARD))
    ticket = Ticket(number, kind, round(chance.lognormvariate(3.8, 0.9)), f"Ticket {number}: a {kind} problem.")
    hard = chance.random() < _SHARE_HARD[kind]
    return Facts(
        ticket,
        calls_needed=chance.randint(5, 9) if hard else chance.choice((2, 2, 3, 3, 4)),
        ambiguous=kind == "split-order" and chance.random() < 0.2,
        leaves_at_step=2 if chance.random() < 0.03 else None,
        first_answer_is_poor=chance.random() < 0.05,
        customer_objects=chance.random() < 0.02,
    )
