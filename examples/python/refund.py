"""An assistant hands a refund to a clerk in another process, once a person has approved. The person can stop both.

With `counterfoil up` running: python examples/python/refund.py
"""

import asyncio
import os
import sys

import counterfoil
from counterfoil import Agent, Money, Range, Scope

PERSON = "user-17"
SCOPE = Scope(
    allow=["clerk", "orders.*", "bank.refund"],
    intent={"orders.*": {}, "bank.refund": {"amount": Range(max=100)}},
    budget=Money(50, "EUR"),
    approval_threshold=Money(1, "EUR"),
)


@counterfoil.tool_call("orders.find", cost=Money(0, "EUR"), effect="reads")
async def find_order(order: str) -> dict[str, str]:
    return {"order": order, "amount": "12.50"}


async def clerk() -> None:
    async with counterfoil.resume(os.environ, enforce=True):
        order = await find_order("A-1001")
        async with counterfoil.tool_call(
            "bank.refund", arguments=order, cost=Money("0.25", "EUR"), effect="changes"
        ) as refund:
            refund.result = "refunded"


async def assistant() -> None:
    async with counterfoil.goal(
        Agent("assistant", workload="spiffe://example.org/assistant"),
        task="Refund order A-1001.",
        person=PERSON,
        owner="assistant",
        stoppers=[PERSON],
        scope=SCOPE,
        enforce=True,
    ) as goal:
        print(f"The handover waits for you: counterfoil approvals --as {PERSON}", flush=True)
        agent = Agent("clerk", workload="spiffe://example.org/clerk")
        async with counterfoil.handover(agent, max_cost=Money(20, "EUR")):
            env = os.environ | counterfoil.environ()
            process = await asyncio.create_subprocess_exec(sys.executable, __file__, "clerk", env=env)
            goal.met = await process.wait() == 0
    print(f"Done: counterfoil show {goal.goal}")


if __name__ == "__main__":
    asyncio.run(clerk() if sys.argv[1:] == ["clerk"] else assistant())
