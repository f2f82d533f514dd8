"""Reads what the levers recorded, and makes the one call that their tests need."""

from support.provider import GPT, HELLO


def events(recorded, lever):
    """Each event's attributes, without their common prefix."""
    prefix = f"taskcost.control.{lever}."
    found = [
        {name.removeprefix(prefix): value for name, value in record.items() if name.startswith(prefix)}
        for record in recorded.of("task")
    ]
    return [event for event in found if event]


def cache_results(recorded):
    return [event["result"] for event in events(recorded, "cache")]


def ask(client, model=GPT):
    return client.chat.completions.create(model=model, messages=HELLO, max_tokens=300)
