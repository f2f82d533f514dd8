"""Tickets share answers to common questions, until the policy that an answer came from changes.

Start `taskcost serve`, run this with OPENAI_API_KEY set, and see "Result cache" in `taskcost report`.
"""

from dataclasses import dataclass

import openai

import taskcost
from taskcost.control import Similar, cached_subtask

taskcost.instrument()
client = openai.OpenAI()
policy = "Orders can be returned within 30 days."


@dataclass
class Answer:
    text: str
    policy: str


def embed(text: str) -> list[float]:
    return client.embeddings.create(model="text-embedding-3-small", input=text).data[0].embedding


@cached_subtask(
    "faq", ttl=3600, scope="public-faq", fresh=lambda answer: answer.policy == policy, similar=Similar(embed, 0.85)
)
def faq(question: str) -> Answer:
    print("  asking the model")
    messages = [{"role": "system", "content": policy}, {"role": "user", "content": question}]
    reply = client.chat.completions.create(model="gpt-4o", max_tokens=300, messages=messages)
    return Answer(reply.choices[0].message.content or "", policy)


def handle(ticket_id: str, question: str) -> None:
    print(question)
    with taskcost.task(ticket_id, type="faq"):
        faq(question)
    taskcost.outcome(ticket_id, "accepted")


handle("faq-1", "How do I return an order after 20 days?")
handle("faq-2", "How do I return an order after 20 days?")  # the same: a hit
handle("faq-3", "How can I return my order after 20 days?")  # reworded: a hit
handle("faq-4", "How do I return an order after 40 days?")  # another number: a miss
policy = "Orders can be returned within 14 days."
handle("faq-5", "How do I return an order after 20 days?")  # stale: a miss
taskcost.flush()
