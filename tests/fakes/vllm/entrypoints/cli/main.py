"""`vllm serve MODEL ...`, through which the real adapter starts the fake engine."""

import sys

from fake_engine import main

verb, model, *flags = sys.argv[1:]
if verb != "serve" or model.startswith("-") or "--model" in flags:
    sys.exit("vllm: error: expected `serve MODEL`")
sys.argv[1:] = ["--model", model, *flags]
main()
