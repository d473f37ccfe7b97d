"""An app that gives every agent a resource and an action, with nothing but `websockets`.

Usage: python deploys.py ws://127.0.0.1:7480/apps
"""

import asyncio
import json
import sys
from typing import Any

from websockets.asyncio.client import ClientConnection, connect

Json = dict[str, Any]

DEPLOY_INPUT = {"type": "object", "properties": {"tag": {"type": "string"}, "seconds": {"type": "number"}}, "required": ["tag"]}
HELLO = {
    "protocolVersion": "1.2.0",
    "app": {"id": "deploys", "name": "Deploys"},
    "resources": [{"name": "state", "description": "What is live, and what is rolling out.", "subscribable": True}],
    "actions": [{"name": "deploy", "description": "Rolls out a tag.", "inputSchema": DEPLOY_INPUT}],
}


class Deploys:
    def __init__(self, socket: ClientConnection) -> None:
        self.socket = socket
        self.state: Json = {"live": None, "rollingOut": None}
        self.subscriptions: set[str] = set()
        self.running: dict[str, asyncio.Task[None]] = {}
        self.answers: dict[str, asyncio.Future[Json]] = {}

    async def send(self, **message: Any) -> None:
        await self.socket.send(json.dumps({"jsonrpc": "2.0", **message}))

    async def publish(self, **changes: Any) -> None:
        self.state.update(changes)
        for subscription in list(self.subscriptions):
            await self.send(method="resources/updated", params={"subscriptionId": subscription, "value": self.state})

    async def confirm(self, invocation: str, question: str) -> bool:
        self.answers[invocation] = answer = asyncio.get_running_loop().create_future()
        await self.send(id=invocation, method="elicitation/request", params={"invocationId": invocation, "question": question})
        return bool((await answer).get("action") == "accept")

    async def deploy(self, request: int, invocation: str, tag: str, seconds: float) -> None:
        try:
            if not await self.confirm(invocation, f"Roll out {tag}?"):
                return await self.send(id=request, error={"code": -32005, "message": "Declined"})
            await self.publish(rollingOut=tag)
            for percent in (0, 50):
                await self.send(method="actions/progress", params={"invocationId": invocation, "percent": percent})
                await asyncio.sleep(seconds / 2)
            await self.publish(live=tag, rollingOut=None)
            await self.send(id=request, result={"invocationId": invocation, "output": self.state})
        except asyncio.CancelledError:
            await self.publish(rollingOut=None)
        finally:
            del self.running[invocation], self.answers[invocation]

    async def hear(self, message: Json) -> None:
        match message:
            case {"method": "resources/read", "id": request}:
                await self.send(id=request, result={"value": self.state})
            case {"method": "resources/subscribe", "id": request, "params": {"subscriptionId": subscription}}:
                self.subscriptions.add(subscription)
                await self.send(id=request, result=None)
            case {"method": "resources/unsubscribe", "id": request, "params": {"subscriptionId": subscription}}:
                self.subscriptions.discard(subscription)
                await self.send(id=request, result=None)
            case {"method": "actions/invoke", "id": request, "params": {"invocationId": invocation, "input": given}}:
                work = self.deploy(request, invocation, given["tag"], given.get("seconds", 0))
                self.running[invocation] = asyncio.create_task(work)
            case {"method": "actions/cancel", "params": {"invocationId": invocation}} if invocation in self.running:
                self.running[invocation].cancel()
            case {"id": "hello", "error": {"message": cause}}:
                sys.exit(f"refused: {cause}")
            case {"id": invocation} if invocation in self.answers and not self.answers[invocation].done():
                self.answers[invocation].set_result(message.get("result", {}))


async def main(url: str) -> None:
    async with connect(url) as socket:
        app = Deploys(socket)
        await app.send(id="hello", method="tesseron/hello", params=HELLO)
        async for frame in socket:
            await app.hear(json.loads(frame))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
