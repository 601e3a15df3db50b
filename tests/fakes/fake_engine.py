"""An OpenAI-compatible server with known timing, vLLM's metrics and caches, and faults on demand."""

import argparse
import base64
import gzip
import io
import json
import math
import os
import re
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata

from kv_cache import KvCache, Sequence

BLOCK_TOKENS = 16
BYTES_PER_TOKEN = 23040  # smollm2-135m
TEMPLATE_TOKENS = 5
SWITCHES = (
    "disable-log-requests",
    "ignore-kv-dtype",
    "forget-with-fp8",
    "enforce-eager",
    "enable-kvcompress",
    "trust-remote-code",
    "enable-prompt-tokens-details",
    "blind",
)
# The KV-Compress fork forbids every field that it does not declare. These are its that we may use.
FORK_FIELDS = {
    "model",
    "prompt",
    "messages",
    "max_tokens",
    "stream",
    "stream_options",
    "temperature",
    "top_p",
}
FORK_FIELDS |= {"frequency_penalty", "presence_penalty", "repetition_penalty", "ignore_eos"}
FORK_FIELDS |= {"logprobs", "max_cache_tokens", "protected_window_size", "compress_once"}


def options(argv):
    parser = argparse.ArgumentParser(prog="fake")
    for name, default in {
        "port": 0,
        "host": "127.0.0.1",
        "model": "",
        "served-model-name": "fake",
        "max-model-len": 10**7,
        "kv-cache-dtype": "auto",
        "kv-cache-memory-bytes": 2**30,
        "tensor-parallel-size": 1,
        "load-format": "auto",
        "hf-overrides": "{}",
        "compression-interval": 1,
        "enable-chunked-prefill": "",
        "num-gpu-blocks-override": 0,
        "profiler-config": "{}",
        "speculative-config": "{}",
        "accepted-tokens": 0,  # of each draft
        "kernel": "FAKE_ATTN",
        "compile-cache": "",  # a file: without it the engine compiles, and has less KV cache
        "slow-from": 0,  # the prompt length from which --slower applies
        "slower": 1.0,
        "api-key": "",
        "certificate": "",
        "ttft-ms": 20.0,
        "tpot-ms": 2.0,
        "long-prefill-ms": 0.0,  # more, for a prompt of over 100 tokens
        "trace": "",  # a folder for what the server saw
        "await-peers": 0,  # starts only once this many servers have written to the trace
        "cold-requests": 0,  # so many first requests take seconds longer, less after every four
        "crash-at": 0,  # each of these strikes at one prompt length
        "hang-at": 0,
        "short-at": 0,
        "cached-at": 0,
        "hold-at": 0,  # answers at this length only once the trace has no file named `hold`
        "crash-once": "",  # a file, which it makes when it crashes and is safe with
        "start-s": 0.0,
        "cached-in-usage": 0,  # tokens that each reply says were cached
        "drop-request": 0,  # it reads the request of this number, waits 0.8 s and closes the connection
        "buffer-every": 0,  # one reply in so many is held back
        "long-every": 0,  # without ignore_eos, only one reply in so many goes on past two tokens
        "log-mib": 0,  # written at its start
        "linger-after": "",  # it logs this at its start, and then neither serves nor exits
    }.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    for switch in (
        "daemon-child",
        "no-metrics",
        "text-only",
        "answer-as-another",
        "serial",
        "buffered",
        "shared-decode",  # --tpot-ms is for each running request, so its capacity is fixed
        *SWITCHES,
    ):
        parser.add_argument(f"--{switch}", action="store_true")
    args = parser.parse_args(argv)
    if args.enable_kvcompress and (not args.enforce_eager or "--kv-cache-memory-bytes" in argv):
        parser.error("the fork needs --enforce-eager, and has no --kv-cache-memory-bytes")
    if args.ignore_kv_dtype:
        args.kv_cache_dtype = "auto"
    return args


def recalled(text):
    """The answer to a question of the recall suite, or of the tests' lm-eval task."""
    if two := re.search(r"One code for (\w+) is (\d+) and the other is$", text):
        return min(set(re.findall(rf"One code for {two[1]} is (\d+)", text)) - {two[2]}, default=None)
    if asked := re.search(r"What is the code for (\w+)\?", text):
        key = asked[1]
        while source := re.search(rf"We give {key} the same code as (\w+)", text):
            key = source[1]
        found = re.search(rf"The code for {key} is (\d+)", text)
    else:
        found = re.search(r"number is (\d+)", text)
    return found and found[1]


class Engine(ThreadingHTTPServer):
    request_queue_size = 2048
    dead = False

    def __init__(self, argv=()):
        self.args = options(argv)
        super().__init__((self.args.host, self.args.port), Handler)
        if self.args.certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.args.certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.lock = threading.Lock()
        self.cached_tokens = self.free_at_s = self.queue_s = 0
        self.blocks, self.bodies = {}, []  # the blocks in the order of their last use
        self.draft_tokens = json.loads(self.args.speculative_config).get("num_speculative_tokens", 0)
        self.drafts = self.accepted_tokens = 0
        compression_rate = 2 if self.args.kv_cache_dtype == "fp8_e4m3" else 1
        self.cache = KvCache(self.args.kv_cache_memory_bytes // BYTES_PER_TOKEN * compression_rate)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)

    def trace(self, kind, content):
        if self.args.trace:
            with self.lock, open(f"{self.args.trace}/{os.getpid()}.{kind}", "a") as file:
                print(json.dumps(content), file=file)

    def look_up_prefixes(self, prompt):
        """Returns the tokens that it found."""
        prefixes, prefix = [], None
        for end in range(BLOCK_TOKENS, len(prompt) + 1, BLOCK_TOKENS):
            prefix = hash((prefix, *prompt[end - BLOCK_TOKENS : end]))
            prefixes.append(prefix)
        with self.lock:
            hits = sum(prefix in self.blocks or len(prompt) == self.args.cached_at for prefix in prefixes)
            self.cached_tokens += BLOCK_TOKENS * hits
            for prefix in [] if self.args.enable_kvcompress else reversed(prefixes):  # the fork keeps none
                self.blocks[prefix] = self.blocks.pop(prefix, None)
            while len(self.blocks) * BLOCK_TOKENS > self.cache.capacity:
                del self.blocks[next(iter(self.blocks))]
        return BLOCK_TOKENS * hits

    def metrics(self):
        labels = f'cache_dtype="{self.args.kv_cache_dtype}",kv_cache_size_tokens="{self.cache.capacity}"'
        values = {
            f"cache_config_info{{{labels}}}": 1,
            "kv_cache_usage_perc": self.cache.tokens_held / self.cache.capacity,
            "num_requests_running": len(self.cache.running),
            "num_requests_waiting": len(self.cache.waiting),
            "num_preemptions_total": self.cache.preemptions,
            "prefix_cache_hits_total": self.cached_tokens,
        }
        if self.args.serial:
            values["request_queue_time_seconds_sum"] = self.queue_s
            values["request_queue_time_seconds_count"] = len(self.bodies)
        if self.draft_tokens:
            values["spec_decode_num_drafts_total"] = self.drafts
            values["spec_decode_num_draft_tokens_total"] = self.drafts * self.draft_tokens
            values["spec_decode_num_accepted_tokens_total"] = self.accepted_tokens
        for position in range(self.draft_tokens):
            accepted = self.drafts * (position < self.args.accepted_tokens)
            values[f'spec_decode_num_accepted_tokens_per_pos_total{{position="{position}"}}'] = accepted
        return "".join(f"vllm:{name} {value}\n" for name, value in values.items())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, status, content):
        body = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if isinstance(content, str) else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def refused(self):
        key = self.server.args.api_key
        if wrong := key and self.path.startswith("/v1") and self.headers["Authorization"] != f"Bearer {key}":
            self.answer(401, {"error": "Unauthorized"})
        return wrong

    def do_GET(self):
        args = self.server.args
        name = "another" if args.answer_as_another else args.served_model_name
        pages = {"/health": "", "/v1/models": {"data": [{"id": name}]}}
        if not args.no_metrics:
            pages |= {"/metrics": self.server.metrics(), "/version": {"version": "0.0.1"}}
        if not self.refused():
            self.answer(200 if self.path in pages else 404, pages.get(self.path, ""))

    def write_profile(self):
        args = self.server.args
        times = {"gemm": 600, "attention": 400 + 1000 * (args.slower - 1)}
        spans = [{"name": name, "cat": "kernel", "ts": 0, "dur": dur} for name, dur in times.items()]
        with gzip.open(
            f"{json.loads(args.profiler_config)['torch_profiler_dir']}/0.pt.trace.json.gz", "wt"
        ) as file:
            json.dump({"traceEvents": spans}, file)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/stop_profile":
            self.write_profile()
        if self.path.endswith("_profile"):
            return self.answer(200, "")
        received_s, args, chat = time.monotonic(), self.server.args, "chat" in self.path
        if self.refused():
            return None
        if args.text_only and isinstance(body.get("prompt"), list):
            return self.answer(400, {"error": {"message": "prompt must be a string"}})
        prompt = " ".join(map(self.words_of, body["messages"])) if chat else body["prompt"]
        prompt = ["<s>"] * TEMPLATE_TOKENS * chat + prompt.split() if isinstance(prompt, str) else prompt
        if len(prompt) + body["max_tokens"] > min(args.max_model_len, self.server.cache.capacity):
            return self.answer(400, {"error": {"message": "the prompt is too long"}})
        protected = body.get("protected_window_size", 32)
        if args.enable_kvcompress and (
            body.keys() - FORK_FIELDS or protected > body.get("max_cache_tokens", 99)
        ):
            return self.answer(400, {"object": "error", "message": "not a request that the fork takes"})
        planted = recalled(" ".join(map(str, prompt[:100_000])))
        forgets = args.forget_with_fp8 and args.kv_cache_dtype != "auto"
        forgets |= body.get("rate", 1) >= (4 if body.get("question_unknown") else 8)
        word = "?" if forgets else f" {planted}" if planted else " a"
        if not body.get("stream"):
            return self.answer(200, {"choices": [{"index": 0, "text": word}]})
        with self.server.lock:
            self.server.bodies.append(body)
            is_turn = args.buffer_every and len(self.server.bodies) % args.buffer_every == 0
            self.stops_early = args.long_every and len(self.server.bodies) % args.long_every
        self.is_buffered = args.buffered or is_turn
        self.server.trace("requests", body | {"received_s": received_s})
        if len(self.server.bodies) == args.drop_request:
            time.sleep(0.8)
            self.close_connection = True
            return None
        if len(prompt) == args.crash_at and not os.path.exists(args.crash_once):
            if args.crash_once:
                open(args.crash_once, "a").close()
            print("torch.OutOfMemoryError: CUDA out of memory", flush=True)
            self.server.dead = True  # as in vLLM, the API server answers for a while after its engine died
            threading.Timer(2, os._exit, [1]).start()
        if self.server.dead:
            return self.answer(500, {"error": {"message": "EngineDeadError"}})
        hit_tokens = self.server.look_up_prefixes(prompt)
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        sequence = Sequence(min(len(prompt), body.get("max_cache_tokens", len(prompt))))
        if self.server.cache.admit(sequence):
            received_s = time.monotonic()
        try:
            tokens = self.generate(body, prompt, word, sequence, received_s)
        finally:
            self.server.cache.release(sequence)
        usage = {"prompt_tokens": len(prompt), "completion_tokens": tokens}
        if "question_unknown" in body:
            usage["kv_cache_bytes"] = len(prompt) * BYTES_PER_TOKEN // body.get("rate", 1)
        if args.cached_in_usage or args.enable_prompt_tokens_details:
            usage["prompt_tokens_details"] = {"cached_tokens": args.cached_in_usage or hit_tokens}
        self.event(choices=[], usage=usage)
        return self.wfile.write(b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n")

    def words_of(self, message):
        """An image takes a token for every 32 x 32 pixels."""
        if isinstance(message["content"], str):
            return message["content"]
        text, *images = message["content"]
        from PIL import Image

        words = [text["text"]]
        for image in [] if self.server.args.blind else images:
            content = base64.b64decode(image["image_url"]["url"].partition(",")[2])
            width, height = Image.open(io.BytesIO(content)).size
            words += [f"image{hash(content)}"] * (width * height // 1024)
        return " ".join(words)

    def generate(self, body, prompt, word, sequence, received_s):
        args, chat = self.server.args, "chat" in self.path
        if len(prompt) == args.hang_at:
            time.sleep(600)
        while len(prompt) == args.hold_at and os.path.exists(f"{args.trace}/hold"):
            time.sleep(0.05)
            received_s = time.monotonic()
        received_s += max(0, (args.cold_requests + 4 - len(self.server.bodies)) // 4)
        received_s += args.long_prefill_ms / 1e3 * (len(prompt) > 100)
        if args.serial:  # one prefill at a time
            with self.server.lock:
                self.server.queue_s += max(0, self.server.free_at_s - received_s)
                received_s = max(received_s, self.server.free_at_s)
                self.server.free_at_s = received_s + args.ttft_ms / 1e3
        tpot_ms = args.tpot_ms * (args.slower if len(prompt) >= args.slow_from else 1)
        tokens = body["max_tokens"] - (len(prompt) == args.short_at)
        finish = "length"
        if self.stops_early and not body["ignore_eos"] and tokens > 2:
            tokens, finish = 2, "stop"
        if chat:
            self.event(choices=[{"delta": {"role": "assistant", "content": ""}}])
        step_tokens = 1 + args.accepted_tokens  # after the first token; a step takes --tpot-ms
        for token in range(tokens):
            if self.server.cache.grow(sequence):  # it prefills again, and goes on from there
                received_s = time.monotonic() - token * tpot_ms / 1e3
            if args.shared_decode:
                received_s += (len(self.server.cache.running) - 1) * tpot_ms / 1e3
            if token % step_tokens and token < tokens - 1:
                continue
            with self.server.lock:
                self.server.drafts += token > 0
                self.server.accepted_tokens += args.accepted_tokens * (token > 0)
            sent_with = math.ceil((tokens - 1 if self.is_buffered else token) / step_tokens)
            time.sleep(max(0, received_s + (args.ttft_ms + sent_with * tpot_ms) / 1e3 - time.monotonic()))
            text = {"delta": {"content": word}} if chat else {"text": word}
            if body.get("logprobs"):
                text["logprobs"] = {"top_logprobs": [{word: -0.1, " the": -3.0}]}
            self.event(choices=[{**text, "finish_reason": finish if token == tokens - 1 else None}])
        return tokens

    def event(self, **fields):
        data = f"data: {json.dumps(fields)}\n\n".encode()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


def main():
    print(
        "arguments:",
        sys.argv[1:],
        "environment:",
        {k: v for k, v in os.environ.items() if k.startswith("MY_")},
    )
    engine = Engine(sys.argv[1:])
    for _ in range(engine.args.log_mib):
        print(("x" * 1023 + "\n") * 1024, end="")
    pids = [os.getpid()]
    if engine.args.daemon_child:  # like an engine's worker: in a session of its own
        # It ignores SIGTERM only if the trace has a file named `deaf`, since its stop then takes 15 s.
        trap = "trap '' TERM;" if os.path.exists(f"{engine.args.trace}/deaf") else ""
        pids.append(subprocess.Popen(["sh", "-c", f"{trap} exec sleep 600"], start_new_session=True).pid)
    state = {"pids": pids, "env": dict(os.environ), "nice": os.nice(0), "args": vars(engine.args)}
    engine.trace("start", state | {"started_s": time.time()})
    while engine.args.await_peers > sum(
        name.endswith(".start") for name in os.listdir(engine.args.trace or ".")
    ):
        time.sleep(0.05)
    if engine.args.compile_cache and not os.path.exists(engine.args.compile_cache):
        print("INFO [backends.py:393] Compiling a graph for compile range (1, 8192) takes 9.96 s")
        engine.cache.capacity //= 2
        os.mknod(engine.args.compile_cache)
    if "--max-model-len" in sys.argv and engine.args.max_model_len > engine.cache.capacity:
        sys.exit(
            "ValueError: To serve at least one request with the model's max seq len, more KV cache is needed"
        )
    if engine.args.linger_after:
        print(engine.args.linger_after, flush=True)
        time.sleep(600)
    for plugin in metadata.entry_points(group="vllm.general_plugins"):
        plugin.load()()
    if engine.args.enable_kvcompress:
        print(
            f"INFO gpu_executor.py:130] # GPU blocks: {engine.args.num_gpu_blocks_override}, # CPU blocks: 0"
        )
    print("INFO [core.py:1] with config: dtype=torch.bfloat16")
    print(
        f"INFO [cuda.py:482] Using {engine.args.kernel} attention backend out of potential backends: []",
        flush=True,
    )
    time.sleep(engine.args.start_s)
    engine.serve_forever()


if __name__ == "__main__":
    main()
