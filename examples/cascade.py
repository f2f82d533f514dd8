"""A small model labels each ticket, and a large one is asked only when the answer is not a label.

Start `taskcost serve`, run this with OPENAI_API_KEY set, and see "Cascade" in `taskcost report`.
"""

import openai

import taskcost
from taskcost.control import Cascade

SMALL, LARGE = "gpt-4o-mini", "gpt-4o"
LABELS = ("refund", "address", "other")
TICKETS = {
    "cascade-1": "Please give me my money back for order 1042.",
    "cascade-2": "I have moved to 12 Mill Lane.",
    "cascade-3": "It went to my old flat, so either send it again or pay me back.",
}

taskcost.instrument()
client = openai.OpenAI()
cascade = Cascade({"classify": [SMALL, LARGE], "acknowledge": SMALL})


def ask(model: str, prompt: str) -> str:
    reply = client.chat.completions.create(model=model, max_tokens=300, messages=[{"role": "user", "content": prompt}])
    return (reply.choices[0].message.content or "").strip()


def handle(ticket: str) -> str:
    question = f"Answer with one word of {', '.join(LABELS)}, or with unsure.\n\n{ticket}"
    label = cascade.run("classify", lambda model: ask(model, question), validate=lambda word: word.lower() in LABELS)
    return cascade.run("acknowledge", lambda model: ask(model, f"Acknowledge a ticket about {label} in one line."))


for ticket_id, ticket in TICKETS.items():
    with taskcost.task(ticket_id, type="triage"):
        print(ticket_id, handle(ticket))
    taskcost.outcome(ticket_id, "accepted")
taskcost.flush()
