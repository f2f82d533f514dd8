"""Peak memory after each tenth of many stubbed calls, a new task every 100, with delivery on.

python -m sdk.memory CALLS
"""

import json
import resource
import sys

import openai
from openai._models import FinalRequestOptions

import taskcost
from sdk.workloads import workloads
from support.provider import GPT, HELLO

CALLS_PER_TASK = 100


def main(count):
    workloads(stubbed=True)
    # Straight to the patched method, as the SDK's own layers above it would take half of the time.
    client = openai.OpenAI(api_key="fake", base_url="http://127.0.0.1:9")
    options = FinalRequestOptions(method="post", url="/chat/completions", json_data={"model": GPT, "messages": HELLO})
    taskcost.instrument()
    megabytes, tasks = {}, count // CALLS_PER_TASK
    for number in range(1, tasks + 1):
        with taskcost.task(f"T-{number}") as task:
            for _ in range(CALLS_PER_TASK):
                client.request(object, options)
        if number % (tasks // 10) == 0:
            if task.spent.tokens != 1200 * CALLS_PER_TASK or not taskcost.flush(60):
                raise SystemExit("taskcost did not meter and deliver every call")
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            megabytes[number * CALLS_PER_TASK] = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps(megabytes))


if __name__ == "__main__":
    main(int(sys.argv[1]))
