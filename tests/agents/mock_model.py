"""A model that makes the tool calls of a script, in each of the agents' protocols."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def anthropic(call):
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": "mock", "content": []}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    usage = {"input_tokens": 1, "output_tokens": 1}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(call):
    if call:
        code = f"text(await tools.{call[0]}({json.dumps(call[1])}))"
        item = {"type": "custom_tool_call", "call_id": f"call_{uuid.uuid4().hex}", "name": "exec", "input": code}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    response = {"id": f"resp_{uuid.uuid4().hex}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def chat_completions(call):
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        delta = {"tool_calls": [{"index": 0, "id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}]}
    else:
        delta = {"content": "Done."}
    chunk = {"id": f"chat_{uuid.uuid4().hex}", "object": "chat.completion.chunk", "created": 0, "model": "mock"}
    return [
        {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}]},
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}]},
    ]


def google(part):
    return {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


class MockModel(ThreadingHTTPServer):
    """`script` is a generator. It is sent each request of the conversation, and yields the next tool call."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.failure, self.is_finished = None, None, False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def play(self, script):
        next(script)
        self.script, self.failure, self.is_finished = script, None, False

    def next_call(self, request):
        try:
            return self.script.send(request)
        except StopIteration:
            self.is_finished = True
        except AssertionError as failure:
            self.failure = failure
        return None


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "count_tokens" in self.path:
            return self.answer("application/json", '{"input_tokens": 1}')
        if ":generateContent" in self.path:
            routing = {"complexity_reasoning": "", "complexity_score": 1, "reasoning": "", "model_choice": "flash"}
            return self.answer("application/json", json.dumps(google({"text": json.dumps(routing)})))
        is_conversation = request.get("tools") or "/responses" in self.path
        conversation = request.get("messages") or request.get("input") or request.get("contents")
        call = self.server.next_call("\n".join(strings(conversation))) if is_conversation else None
        if "/messages" in self.path:
            events = anthropic(call)
        elif "/responses" in self.path:
            events = openai(call)
        elif "/chat/completions" in self.path:
            events = chat_completions(call)
        else:
            events = [google({"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "Done."})]
        names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
        lines = (f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True))
        return self.answer("text/event-stream", "".join(lines))

    def answer(self, kind, body):
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, (list, dict)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from strings(part)
