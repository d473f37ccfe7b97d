"""An app that gives every agent a resource and an action, on Tesseron's own SDK (`pip install tesseron`).

Usage: python deploys.py, and then: tidings serve --attach Deploys
"""

import asyncio

from pydantic import BaseModel
from tesseron import ActionContext, ActionError, JsonValue, TesseronApp

app = TesseronApp(id="deploys", name="Deploys")
state: dict[str, JsonValue] = {"live": None, "rollingOut": None}


async def read_state() -> JsonValue:
    return state


resource = app.resource("state", read=read_state, description="What is live, and what is rolling out.", subscribable=True)


class Deploy(BaseModel):
    tag: str
    seconds: float = 0


@app.action("deploy", description="Rolls out a tag.")
async def deploy(asked: Deploy, context: ActionContext) -> JsonValue:
    if not await context.confirm(f"Roll out {asked.tag}?"):
        raise ActionError.handler("Declined")
    try:
        state["rollingOut"] = asked.tag
        await resource.publish(state)
        for percent in (0, 50):
            await context.progress(percent=percent)
            await asyncio.sleep(asked.seconds / 2)
        state["live"] = asked.tag
    finally:
        state["rollingOut"] = None
        await resource.publish(state)
    return state


async def main() -> None:
    host = await app.listen()
    print(host.url, flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
