"""Any sequence of holds, settlements and cancellations, against a plain ledger of what was billed."""

import json

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from taskcost.control.budget.figures import ENFORCED, NO_CEILING, TASK, Guard, Quote
from taskcost.control.budget.rules import State


def ceilings(most):
    return st.one_of(st.just(NO_CEILING), st.integers(0, most))


def guards(key):
    return st.builds(Guard, st.just(key), ceilings(20_000), ceilings(30), ceilings(3000), st.just(ENFORCED))


quotes = st.builds(
    Quote,
    st.sampled_from(["cheap", "dear"]),
    st.integers(1, 1000),
    st.integers(1, 200),
    st.integers(0, 20),
    st.integers(1, 3),
    st.integers(1, 300),
    *map(st.just, (16, 0, 0, True)),
)
shares = st.floats(0, 1)
has_holds = precondition(lambda machine: machine.open)


class Account(RuleBasedStateMachine):
    @initialize(task=guards(TASK), branch=guards("branch"))
    def begin(self, task, branch):
        self.paths = [(task,), (task, branch)]
        self.state, self.replica = State(), State()
        self.billed = {TASK: [0, 0, 0], "branch": [0, 0, 0]}
        self.open, self.number, self.tripped = {}, 0, set()

    def move(self, *move):
        answer = self.state.apply(move)
        assert self.replica.apply(json.loads(json.dumps(move))) == answer
        return answer

    def bill(self, path, *amounts):
        for guard in path:
            self.billed[guard.key] = [sum(pair) for pair in zip(self.billed[guard.key], amounts, strict=True)]

    def take(self, share):
        hold_id = list(self.open)[round(share * (len(self.open) - 1))]
        return hold_id, *self.open.pop(hold_id)

    def ask(self, path, quote, patient, tentative=False):
        self.number += 1
        verdict = self.move("ask", str(self.number), path, quote, patient, tentative)
        if self.tripped & {guard.key for guard in path}:
            assert verdict.answer == "no"
        if verdict.answer == "wait" or (verdict.answer, verdict.dimension) == ("no", "busy"):
            assert self.open and patient == (verdict.answer == "wait")
        elif verdict.answer == "no":
            self.tripped.add(verdict.key)
        return verdict

    @rule(narrow=st.booleans(), quote=quotes, patient=st.booleans())
    def hold(self, narrow, quote, patient):
        path = self.paths[narrow]
        balances = [(guard, self.state.balances.get(guard.key)) for guard in path]
        stopped = self.tripped | {stall.key for stall in self.state.stalled.values()}
        fits_whole = not stopped & {guard.key for guard in path} and all(
            now
            and now.nanos + now.held_nanos + quote.nanos + quote.limit * quote.rate <= guard.nanos
            and now.tokens + now.held_tokens + quote.tokens + quote.limit * quote.answers <= guard.tokens
            and now.steps < guard.steps
            for guard, now in balances
        )
        verdict = self.ask(path, quote, patient)
        if fits_whole:
            assert (verdict.answer, verdict.output) == ("go", quote.limit)
        if verdict.answer == "go":
            assert (verdict.output < quote.limit) == bool(verdict.dimension)
            self.open[str(self.number)] = path, quote, verdict.output
            self.bill(path, 0, 1, 0)

    @rule(narrow=st.booleans(), quote=quotes)
    def offer(self, narrow, quote):
        self.number += 1
        path = self.paths[narrow]
        verdict, _ = (state.offer(str(self.number), path, quote) for state in (self.state, self.replica))
        if verdict:
            assert verdict.output == quote.limit and not self.tripped & {guard.key for guard in path}
            self.open[str(self.number)] = path, quote, quote.limit
            self.bill(path, 0, 1, 0)

    @has_holds
    @rule(which=shares, left=shares, repeats=st.integers(1, 2))
    def tighten(self, which, left, repeats):
        hold_id, path, quote, limit = self.take(which)
        quote = quote._replace(**{name: int(left * getattr(quote, name)) for name in ("nanos", "tokens", "rate")})
        quote = quote._replace(tokens=max(1, quote.tokens))
        for _ in range(repeats):
            self.move("tighten", hold_id, quote)
        self.open[hold_id] = path, quote, limit

    @has_holds
    @rule(which=shares, beyond=st.integers(1, 300), pauses=st.booleans())
    def grow(self, which, beyond, pauses):
        """Its input is as likely as it was quoted, so a stalled stream holds nothing that another could take."""
        hold_id, path, quote, limit = self.take(which)
        quote = quote._replace(limit=None)  # only a stream that states no limit grows
        self.move("tighten", hold_id, quote)
        moving = self.open.keys() - self.state.stalled.keys()
        verdict = self.move("grow", hold_id, limit + beyond)
        if verdict.answer == "go":
            assert verdict.output >= limit + beyond
        elif verdict.answer == "wait":
            assert moving
            if pauses:
                self.move("stall", hold_id, verdict.key, quote.tokens, limit + beyond)
        else:
            self.tripped.add(verdict.key)
        self.open[hold_id] = path, quote, verdict.output or limit

    @rule(narrow=st.booleans(), nanos=st.integers(0, 3000))
    def use_a_tool(self, narrow, nanos):
        if self.ask(self.paths[narrow], Quote(None, nanos, 0), True).answer == "go":
            self.bill(self.paths[narrow], nanos, 1, 0)

    @rule(narrow=st.booleans(), nanos=st.integers(0, 3000), agreed=st.booleans(), taken_for_dead=st.booleans())
    def use_a_tool_in_an_inner_task(self, narrow, nanos, agreed, taken_for_dead):
        path, free = self.paths[narrow], Quote(None, 0, 0)
        if self.ask(path, Quote(None, nanos, 0), True, tentative=True).answer == "go":
            assert self.state.judge(path, free, True).dimension != "steps"
            if taken_for_dead:
                self.move("lapse", str(self.number))
            self.move("confirm" if agreed else "withdraw", str(self.number))
            self.bill(path, nanos * agreed, int(agreed), 0)

    @has_holds
    @rule(which=shares, read=shares, written=shares, taken_for_dead=st.booleans(), repeats=st.integers(1, 2))
    def settle(self, which, read, written, taken_for_dead, repeats):
        hold_id, path, quote, limit = self.take(which)
        length = int(written * limit)
        nanos, output = int(read * quote.nanos) + length * quote.rate, length * quote.answers
        tokens = int(read * quote.tokens) + output
        if taken_for_dead:
            self.move("lapse", hold_id)
        for _ in range(repeats):
            self.move("settle", hold_id, nanos, tokens, output)
        self.bill(path, nanos, 0, tokens)

    @has_holds
    @rule(which=shares, sent=st.booleans())
    def cancel(self, which, sent):
        hold_id, path, _, _ = self.take(which)
        self.move("settle", hold_id, 0, 0, None) if sent else self.move("withdraw", hold_id)
        self.bill(path, 0, 0 if sent else -1, 0)

    @has_holds
    @rule(which=shares)
    def die(self, which):
        hold_id, path, quote, limit = self.take(which)
        self.move("lapse", hold_id)
        self.bill(path, quote.nanos + limit * quote.rate, 0, quote.tokens + limit * quote.answers)

    @invariant()
    def the_books_agree_with_the_bill_and_the_worst_case_fits(self):
        assert self.replica.balances == self.state.balances
        assert self.state.stalled.keys() <= self.open.keys()
        for guard in self.paths[1]:
            if balance := self.state.balances.get(guard.key):
                calls = [(quote, limit) for path, quote, limit in self.open.values() if guard in path]
                assert [balance.nanos, balance.steps, balance.tokens] == self.billed[guard.key]
                assert balance.held_steps == len(calls)
                assert balance.held_nanos == sum(quote.nanos + limit * quote.rate for quote, limit in calls)
                assert balance.held_tokens == sum(quote.tokens + limit * quote.answers for quote, limit in calls)
                assert balance.nanos + balance.held_nanos <= guard.nanos
                assert balance.tokens + balance.held_tokens <= guard.tokens
                assert balance.steps <= guard.steps
                assert bool(balance.tripped) == (guard.key in self.tripped)


TestAccount = Account.TestCase
TestAccount.settings = settings(max_examples=60, stateful_step_count=40)
