"""Run by vLLM 0.8's own Python. Takes command lines on stdin, and does what a start does before CUDA."""

import importlib
import sys

import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

vllm.platforms.current_platform = CpuPlatform()

from vllm.engine.arg_utils import AsyncEngineArgs  # noqa: E402
from vllm.entrypoints.cli.serve import ServeSubcommand  # noqa: E402
from vllm.model_executor.models import ModelRegistry  # noqa: E402
from vllm.transformers_utils.processor import get_processor  # noqa: E402
from vllm.transformers_utils.tokenizer import get_tokenizer  # noqa: E402
from vllm.utils import FlexibleArgumentParser  # noqa: E402

importlib.import_module("triton.runtime.build")  # needs setuptools

for line in sys.stdin.read().splitlines():
    _python, _, module, *words = line.split("\t")
    importlib.import_module(module)
    parser = FlexibleArgumentParser()
    ServeSubcommand().subparser_init(parser.add_subparsers())
    arguments = parser.parse_args(words)
    arguments.model = arguments.model_tag
    config = AsyncEngineArgs.from_cli_args(arguments).create_model_config()
    ModelRegistry.resolve_model_cls(config.architectures)
    tokenizer = get_tokenizer(arguments.model)
    if config.is_multimodal_model:
        get_processor(arguments.model)
    print("one token for each word:", len(tokenizer.encode("The water is good")) == 4)
