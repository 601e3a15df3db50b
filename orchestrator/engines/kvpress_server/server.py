"""An OpenAI-compatible server around kvpress. It answers one request at a time."""

import argparse
import asyncio
import json
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import Any

import torch
from aiohttp import web

from .completions import Completions, Json

MAX_BODY_BYTES = 2**27


class Server:
    def __init__(self, options: argparse.Namespace) -> None:
        self._name, self._completions = options.served_model_name, Completions(options)
        self._thread = ThreadPoolExecutor(1, initializer=torch.set_grad_enabled, initargs=(False,))
        self._turn = asyncio.Lock()  # a press leaves its masks on the model

    async def models(self, request: Any) -> Any:
        return web.json_response({"object": "list", "data": [{"id": self._name, "object": "model"}]})

    async def info(self, request: Any) -> Any:
        model = self._completions.model
        info = {
            "version": metadata.version("kvpress"),
            "attention": model.config._attn_implementation,
            "dtype": str(model.dtype).removeprefix("torch."),
        }
        return web.json_response(info)

    async def complete(self, request: Any) -> Any:
        body = await request.json()
        async with self._turn:
            events = self._completions.events(body)
            try:
                event = await self._next(events)
            except (AssertionError, TypeError, ValueError) as error:  # presses check their input by assert
                traceback.print_exc()
                return web.json_response({"error": {"message": str(error)}}, status=400)
            if not body.get("stream"):
                rest = await asyncio.wrap_future(self._thread.submit(list, events))
                return web.json_response(_in_one_piece([event, *rest], body))
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            while event:
                await response.write(f"data: {json.dumps(event)}\n\n".encode())
                event = await self._next(events)
            await response.write(b"data: [DONE]\n\n")
            return response

    async def _next(self, events: Iterator[Json]) -> Json:
        """Empty at the end."""
        event: Json = await asyncio.wrap_future(self._thread.submit(lambda: next(events, {})))
        return event


def _in_one_piece(events: list[Json], body: Json) -> Json:
    """As lm-eval asks for it."""
    *tokens, last = events
    choices = [event["choices"][0] for event in tokens]
    text = "".join(choice["delta"]["content"] if "delta" in choice else choice["text"] for choice in choices)
    stops = body.get("stop") or []
    for stop in [stops] if isinstance(stops, str) else stops:
        text = text.partition(stop)[0]
    content = {"message": {"role": "assistant", "content": text}} if "messages" in body else {"text": text}
    return last | {"choices": [last["choices"][0] | content]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for name in ("--model", "--served-model-name", "--host", "--device"):
        parser.add_argument(name, required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--max-model-len", type=int, required=True)
    parser.add_argument("--dtype", choices=["auto", "bfloat16", "float16", "float32"], default="auto")
    parser.add_argument("--attention-backend", default="sdpa")
    parser.add_argument("--load-format", choices=["auto", "dummy"], default="auto")
    parser.add_argument("--press-modules", nargs="*", default=[])
    options = parser.parse_args()
    server = Server(options)
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.router.add_get("/v1/models", server.models)
    app.router.add_get("/server_info", server.info)
    app.router.add_post("/v1/completions", server.complete)
    app.router.add_post("/v1/chat/completions", server.complete)
    web.run_app(app, host=options.host, port=options.port, access_log=None)


if __name__ == "__main__":
    main()
