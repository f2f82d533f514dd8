"""Four branches ask a paid API the same thing at once, and it is called once.

Start `taskcost serve`, run this, and see "Result cache" in `taskcost report`.
"""

import asyncio

import taskcost
from taskcost.control import cached_tool

taskcost.instrument()


@cached_tool("carrier-api", ttl=60, usd=0.01)
async def track(parcel: str) -> dict[str, str]:
    print("asking the carrier about", parcel)
    await asyncio.sleep(0.1)
    return {"parcel": parcel, "status": "in transit"}


async def investigate(angle: str) -> dict[str, str]:
    async with taskcost.branch(angle):
        return await track("PX-1042")


async def main() -> None:
    async with taskcost.task("tool-cache-1", type="lost-parcel") as task:
        await asyncio.gather(*map(investigate, ("address", "customs", "depot", "weather")))
        print(f"spent ${task.spent.usd:.2f} in {task.spent.steps} step")
    taskcost.outcome("tool-cache-1", "accepted")


asyncio.run(main())
taskcost.flush()
