"""Three loops that may take 20 steps, and each stop sooner for a reason of its own.

Start `taskcost serve`, run this with OPENAI_API_KEY set, and see "Early exit" in `taskcost report`.
"""

import openai

import taskcost
from taskcost.control import DiminishingReturns, NoProgress, goal_satisfied

STEPS = range(20)

taskcost.instrument()
client = openai.OpenAI()


def ask(prompt: str) -> str:
    messages = [{"role": "user", "content": prompt}]
    reply = client.chat.completions.create(model="gpt-4o-mini", max_tokens=300, messages=messages)
    return reply.choices[0].message.content or ""


@taskcost.tool("find-order")
def find_order(number: int) -> str:
    return "no such order"


with taskcost.task("exit-goal", type="headline") as task:
    for _ in STEPS:
        if goal_satisfied(len(ask("Write a headline of under ten words about late parcels.").split()) < 10):
            break
    print("goal satisfied:", task.spent)
taskcost.outcome("exit-goal", "accepted")

with taskcost.task("exit-stuck", type="lookup") as task:
    stuck = NoProgress(steps=3)
    for _ in STEPS:
        found = find_order(1042)
        if stuck(("find-order", 1042), found):
            break
        ask(f"Looking for order 1042 gave: {found}. What next?")
    print("no progress:", task.spent)
taskcost.outcome("exit-stuck", "escalated")

with taskcost.task("exit-plateau", type="edit") as task:
    plateau, draft = DiminishingReturns(epsilon=0.05), "We are writing to tell you that your parcel is, sadly, late."
    for _ in STEPS:
        draft = ask(f"Make this shorter, and answer with the sentence alone: {draft}")
        if plateau(1 - len(draft) / 100):
            break
    print("diminishing returns:", task.spent)
taskcost.outcome("exit-plateau", "accepted")
taskcost.flush()
