"""A scripted model on 127.0.0.1, in place of the provider's API.

The script runs on a server thread, once for each request, so sleeping in it makes a slow model.
"""

from __future__ import annotations

import gzip
import json
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


@dataclass
class Reply:
    """One model response. A `status` other than 200 is sent as the provider's error.

    With `cut`, the stream ends after its text, before the provider has counted the output.
    """

    text: str = ""
    tools: list[tuple[str, Json]] = field(default_factory=list)
    input_tokens: int = 100
    output_tokens: int = 10
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    stop_reason: str | None = None
    status: int = 200
    cut: bool = False
    more_usage: Json = field(default_factory=dict)  # the provider's own fields, beside the counts

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens


def say(text: str, **options: Any) -> Reply:
    return Reply(text=text, **options)


def tool(name: str, /, **arguments: Any) -> Reply:
    return Reply(tools=[(name, arguments)])


@dataclass
class Call:
    """One model request. `texts` and `results` hold what is new since the model's last reply."""

    at: float
    session: str
    is_child: bool
    headers: dict[str, str]
    body: Json
    texts: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    reply: Reply | None = None

    def __post_init__(self) -> None:
        messages = self.body["messages"]
        replied = max((i for i, message in enumerate(messages) if message["role"] == "assistant"), default=-1)
        for message in messages[replied + 1 :]:
            if message["role"] == "tool":
                self.results.append(_flatten(message["content"]))
            elif message["role"] == "user":
                for block in _blocks(message["content"]):
                    if block["type"] == "tool_result":
                        self.results.append(_flatten(block.get("content")))
                    elif block["type"] == "text":
                        self.texts.append(block["text"])

    @property
    def text(self) -> str:
        """The first new text, or "" when the request carries only tool results."""
        return self.texts[0] if self.texts else ""

    @property
    def is_search(self) -> bool:
        """Whether the `web_search` tool made this request, which names no session and is not streamed."""
        return any(tool.get("type", "").startswith("web_search_") for tool in self.body.get("tools", ()))

    @property
    def round(self) -> int | None:
        """The number of the goal round that this request opens."""
        found = re.search(r"<goal_round>.*?\nRound: (\d+)/", "\n".join(self.texts), re.S)
        return int(found[1]) if found else None


Script = Callable[[Call], Reply]


class ModelServer:
    def __init__(self, script: Script, is_child: Callable[[str], bool] = lambda _: False) -> None:
        self.calls: list[Call] = []
        self.errors: list[Exception] = []
        self._script, self._is_child = script, is_child
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def handle(self) -> None:
                with suppress(OSError):  # the harness aborted the request
                    super().handle()

            def do_POST(self) -> None:
                length = int(self.headers["content-length"])
                body = self.rfile.read(length)
                if len(body) < length:
                    return
                headers = {name.lower(): value for name, value in self.headers.items()}
                status, kind, payload = answer(self.path, headers, json.loads(body))
                self.send_response(status)
                self.send_header("content-type", kind)
                data = payload.encode()
                if kind == "application/json" and "gzip" in headers.get("accept-encoding", ""):
                    self.send_header("content-encoding", "gzip")  # as providers do for all but streams
                    data = gzip.compress(data)
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, format: str, *args: Any) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128  # the default of 5 makes many sessions' calls wait for a TCP retry

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path: str, headers: dict[str, str], body: Json) -> tuple[int, str, str]:
        session = headers.get("x-deepseek-harness-session-id", "")
        call = Call(time.time(), session, self._is_child(session), headers, body)
        self.calls.append(call)
        try:
            call.reply = reply = self._script(call)
        except Exception as error:  # kept for whoever runs the script, as this is the server's thread
            self.errors.append(error)
            reply = Reply(text=repr(error), status=400)
        if reply.status != 200:
            return reply.status, "application/json", json.dumps({"error": {"message": reply.text}})
        if call.is_search:
            return 200, "application/json", json.dumps(_search_result(reply))
        stream = _messages_stream if path.endswith("/messages") else _completions_stream
        return 200, "text/event-stream", "".join(stream(reply))


def _blocks(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _flatten(content: str | list[Json] | None) -> str:
    return "".join(block.get("text", "") for block in _blocks(content))


def _input_usage(reply: Reply) -> Json:
    return {
        "input_tokens": reply.input_tokens,
        "cache_read_input_tokens": reply.cache_read_tokens,
        "cache_creation_input_tokens": reply.cache_write_tokens,
        **reply.more_usage,
    }


def _search_result(reply: Reply) -> Json:
    page = {"type": "web_search_result", "url": "https://example.com/", "title": reply.text}
    usage = _input_usage(reply) | {"output_tokens": reply.output_tokens}
    return {"type": "message", "content": [{"type": "web_search_tool_result", "content": [page]}], "usage": usage}


def _messages_stream(reply: Reply) -> Iterator[str]:
    """The protocol of harness 0.2."""

    def frame(kind: str, **data: object) -> str:
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"

    yield frame("message_start", message={"id": _id("msg"), "role": "assistant", "usage": _input_usage(reply)})
    blocks: list[tuple[Json, Json]] = []
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}))
    for name, arguments in reply.tools:
        start = {"type": "tool_use", "id": _id("call"), "name": name, "input": {}}
        blocks.append((start, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}))
    for index, (start, delta) in enumerate(blocks):
        yield frame("content_block_start", index=index, content_block=start)
        yield frame("content_block_delta", index=index, delta=delta)
        yield frame("content_block_stop", index=index)
    if reply.cut:
        return
    stop = reply.stop_reason or ("tool_use" if reply.tools else "end_turn")
    yield frame("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": reply.output_tokens})
    yield frame("message_stop")


def _completions_stream(reply: Reply) -> Iterator[str]:
    """The protocol of harness 0.1.5, which has no count of cache writes."""
    delta: Json = {"role": "assistant", "content": reply.text}
    if reply.tools:
        delta["tool_calls"] = [
            {"index": i, "id": _id("call"), "type": "function", "function": {"name": n, "arguments": json.dumps(a)}}
            for i, (n, a) in enumerate(reply.tools)
        ]
    stop = "length" if reply.stop_reason == "max_tokens" else "tool_calls" if reply.tools else "stop"
    usage = {
        "prompt_tokens": reply.input_tokens + reply.cache_read_tokens,
        "prompt_cache_hit_tokens": reply.cache_read_tokens,
        "completion_tokens": reply.output_tokens,
    }
    yield f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n"
    if reply.cut:
        return
    yield f"data: {json.dumps({'choices': [{'delta': {}, 'finish_reason': stop}], 'usage': usage})}\n\n"
    yield "data: [DONE]\n\n"


def _id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:12]}"
