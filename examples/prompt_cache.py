"""The same conversation twice: with the time in the system prompt, which breaks the cache, and with it at the end.

Start `taskcost serve`, run this with ANTHROPIC_API_KEY set, and see "Prompt cache" and "Prefix broken by" in
`taskcost report --by variant`.
"""

from datetime import datetime

import anthropic

import taskcost
from taskcost.control import stable_first

RULES = "You answer questions about our shipping zones in one sentence."
# A provider caches nothing shorter than a few thousand tokens.
MANUAL = "\n".join(f"Zone {zone}: delivery takes {zone % 7 + 1} days and costs ${zone % 9 + 3}." for zone in range(400))

taskcost.instrument()
client = anthropic.Anthropic()

for variant in ("time-first", "time-last"):
    with taskcost.task(f"prompt-cache-{variant}", type="shipping", variant=variant) as task:
        messages = []
        for zone in (12, 140, 333):
            messages.append({"role": "user", "content": f"How long does zone {zone} take?"})
            now = f"The time is {datetime.now()}."
            system, volatile = (f"{now} {RULES}", "") if variant == "time-first" else (RULES, now)
            request = stable_first(
                "anthropic", "claude-haiku-4-5", system=system, context=MANUAL, messages=messages, volatile=volatile
            )
            reply = client.messages.create(max_tokens=300, **request)
            messages.append({"role": "assistant", "content": reply.content})
        print(f"{variant}: ${task.spent.usd:.4f}")
    taskcost.outcome(task.id, "accepted")
taskcost.flush()
