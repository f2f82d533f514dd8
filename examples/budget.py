"""Four sub-agents that never finish share one ceiling. It trips, and the task writes a hand-off for a person.

Start `taskcost serve`, run this with OPENAI_API_KEY set, and see "Budget" in `taskcost report`.
"""

from concurrent.futures import ThreadPoolExecutor

import openai

import taskcost

TICKET, LEADS = "Order 1042 never arrived.", ("the carrier", "the depot", "the address", "the payment")
BUDGET = taskcost.Budget(usd=0.05, steps=100, on_trip=lambda trip: print("Escalating:", trip))

taskcost.instrument()
client = openai.OpenAI()
notes: list[str] = []


def ask(prompt: str) -> str:
    messages = [{"role": "user", "content": prompt}]
    return client.chat.completions.create(model="gpt-4o", max_tokens=300, messages=messages).choices[0].message.content


def investigate(lead: str) -> None:
    with taskcost.branch(lead) as task:
        while True:
            notes.append(ask(f"{TICKET} Name one more thing to check about {lead}."))
            task.save(notes)


with taskcost.task(type="lost-parcel", budget=BUDGET) as task:
    try:
        ask(f"{TICKET} Say in one line what the customer wants.")
        with ThreadPoolExecutor() as pool:
            list(pool.map(investigate, LEADS))
    except taskcost.BudgetExceeded as trip:
        with task.extend(taskcost.Budget(usd=0.02, steps=1), reason="hand-off"):
            print(ask(f"Sum up these notes for the person who takes over: {(trip.partial or [])[-4:]}"))
    print(f"Spent ${task.spent.usd:.4f} in {task.spent.steps} steps.")
taskcost.outcome(task.id, "escalated", usd=6.40)
taskcost.flush()
