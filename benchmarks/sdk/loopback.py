"""The far end, in a process of its own so that its CPU is nobody's: an OTLP receiver and every provider."""

import sys
from collections import deque

from support.clouds import Answer, Cloud, standard_answer


def answer(path, body):
    if path == "/v1/traces":
        return Answer(iter(()), headers={"content-type": "application/x-protobuf"})
    # litellm stops a stream that repeats itself.
    return standard_answer(path, body, ["one ", "two "] * (10_000 if path.startswith("/long/") else 100))


if __name__ == "__main__":
    with Cloud() as cloud:
        cloud.answer, cloud.seen = answer, deque(maxlen=0)
        print(f'"{cloud.url}"', flush=True)
        sys.stdin.read()
