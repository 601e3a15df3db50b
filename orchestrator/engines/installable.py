"""What the engines that we install and configure ourselves have in common."""

import json
import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from msgspec.structs import replace

from orchestrator.engines.base import Engine, Series
from orchestrator.engines.builds import is_git_ref
from orchestrator.engines.containers import is_contained, why_unusable
from orchestrator.errors import UsageError
from orchestrator.records.config import BackendConfig
from orchestrator.records.plan import Hardware, Launch, Setup

_OURS = {
    "host": "engines listen on loopback",
    "port": "each launch gets a free port",
    "served_model_name": "each launch gets a name of its own",
    "model": "use grid.model",
    "model_path": "use grid.model",
    "kv_cache_dtype": "use grid.compression, so that the results are labelled with it",
    "config": "put the file's settings under args, so that they are planned for and recorded",
}
_SERVE_IT_YOURSELF = "start the deployment yourself, and measure it as a backend of kind `endpoint`"
_DTYPE_NAMES = {"float8_e4m3fn": "fp8_e4m3", "float8_e5m2": "fp8_e5m2", "fp8": "fp8_e4m3"}


class InstallableEngine(Engine):
    installable = True
    fields: tuple[str, ...] = (
        "default_version",
        "python",
        "python_versions",
        "packages_as_of",
        "packages",
        "excludes",
        "overrides",
        "repository",
        "build_env",
        "args",
        "env",
        "tensor_parallel",
        "gpus",
        "start",
        "borrowed",
        "lender",
        "checkout",
        "commit",
        "uncommitted_changes",
        "accept_other_kernels",
        "launcher",
        "container",
    )
    # An argument's spellings; we use the first.
    context_args: tuple[str, ...] = ("max_model_len",)
    tensor_parallel_args: tuple[str, ...] = ("tensor_parallel_size",)
    other_parallel_args: tuple[tuple[str, ...], ...] = ()
    max_sequences_args: tuple[str, ...] = ()
    memory_share_arg = ""
    negates_flags = False  # `--no-flag` turns a flag off
    # Arguments that can make it one part of a larger deployment, each with the values that do not.
    whole_server_args: ClassVar[dict[str, tuple[str, ...]]] = {}

    def check(self, backend: BackendConfig, where: str) -> None:
        super().check(backend, where)
        for name in backend.args.keys() & _OURS.keys():
            raise UsageError(f"{where}.args.{name} is set by the orchestrator: {_OURS[name]}")
        _check_launcher(backend, where)
        argument = self.partial_server_arg(backend)
        if argument:
            raise UsageError(
                f"{where}.args.{argument} makes the engine one part of a larger deployment, where a launch "
                f"is one whole server on one node; {_SERVE_IT_YOURSELF}"
            )
        in_args = _count(backend, self.tensor_parallel_args)
        if in_args and backend.tensor_parallel not in (None, in_args):
            raise UsageError(
                f"{where} has tensor_parallel {backend.tensor_parallel} but {in_args} in its args"
            )

    def why_not_runnable(self, backend: BackendConfig, on_gpu: bool) -> str | None:
        if backend.is_ours_to_install and is_git_ref(backend.version or ""):  # planning found no commit
            return (
                f"needs the commit of '{backend.version}', but git cannot reach its repository; "
                "try `git ls-remote` on that, or give a release or a commit's hash"
            )
        return None

    def partial_server_arg(self, backend: BackendConfig) -> str | None:
        for name, harmless in self.whole_server_args.items():
            value = backend.args.get(name)
            if value is not None and value is not False and str(value) not in harmless:
                return name
        return None

    def tensor_parallel(self, backend: BackendConfig) -> int | None:
        return _count(backend, self.tensor_parallel_args) or backend.tensor_parallel

    def gpus_needed(self, backend: BackendConfig, tensor_parallel: int) -> int:
        return tensor_parallel * math.prod(_count(backend, names) or 1 for names in self.other_parallel_args)

    def pipeline_stages(self, backend: BackendConfig) -> int:
        return _count(backend, ("pipeline_parallel_size", "pp_size", "pp")) or 1

    def context_tokens(self, backend: BackendConfig) -> int | None:
        values = [str(backend.args.get(name)) for name in self.context_args]
        return next((int(value) for value in values if value.isdigit()), None)  # not `auto` or `32k`

    def max_sequences(self, backend: BackendConfig, gpu: Hardware) -> int | None:
        return _count(backend, self.max_sequences_args)

    def memory_share(self, backend: BackendConfig) -> float | None:
        share = backend.args.get(self.memory_share_arg)
        return share if isinstance(share, float) else None

    def with_context(self, backend: BackendConfig, context_tokens: int) -> BackendConfig:
        return replace(backend, args={self.context_args[0]: context_tokens, **backend.args})

    @cached_property
    def known_arguments(self) -> frozenset[str]:
        listing = Path(__file__).with_name("arguments") / f"{self.module}.txt"
        return frozenset(listing.read_text().split() if listing.exists() else ())

    def can_be_told(self, name: str, value: object) -> bool:
        is_plain_value = not str(value).startswith(("{", "<"))
        return name not in _OURS and is_plain_value and (value is not False or self.negates_flags)

    def import_environment(self, setup: Setup, python: str, env: Mapping[str, str]) -> dict[str, str]:
        # Or else asking PyTorch whether there is a GPU starts CUDA.
        return {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"} if setup.gpus else {}

    def flags(self, launch: Launch, own: dict[str, Any]) -> list[str]:
        """Our arguments, overlaid with the user's."""
        setup = launch.setup
        args = {"host": "127.0.0.1", **own, **setup.compression_args}
        if setup.tensor_parallel > 1 and not _count(setup.backend, self.tensor_parallel_args):
            args[self.tensor_parallel_args[0]] = setup.tensor_parallel
        if setup.dummy_weights:
            args["load_format"] = "dummy"
        spellings = (self.tensor_parallel_args, *self.other_parallel_args)
        first_spelling = {name: names[0] for names in spellings for name in names}
        for name, value in self.with_context(setup.backend, launch.context_tokens).args.items():
            name = first_spelling.get(name, name)  # argparse would take --dp for the start of another flag
            ours = args.get(name)  # such as a compression's hf_overrides, which the user's must not undo
            args[name] = value | ours if isinstance(ours, dict) and isinstance(value, dict) else value
        return [word for name, value in args.items() for word in flag_words(name, value, self.negates_flags)]


def flag_words(key: str, value: Any, negates_flags: bool = False) -> Iterator[str]:
    name, dot, rest = key.partition(".")
    flag = name.replace("_", "-") + dot + rest
    if value is False and negates_flags:
        yield f"--no-{flag}"
    elif value is True:
        yield f"--{flag}"
    elif value is not None and value is not False:
        yield f"--{flag}"
        for item in value if isinstance(value, list) else [value]:
            yield json.dumps(item) if isinstance(item, dict) else str(item)


def _check_launcher(backend: BackendConfig, where: str) -> None:
    if backend.container and not backend.launcher:
        raise UsageError(f"{where}.container needs a `launcher` that starts the container")
    problem = why_unusable(list(map(str, backend.launcher)))
    if problem:
        raise UsageError(f"{where}.launcher {problem}")
    if backend.launcher and backend.start == "fork":
        raise UsageError(f"{where} has a launcher, and so cannot be forked; remove its `start`")
    if is_contained(backend) and (backend.checkout or backend.borrowed):
        raise UsageError(
            f"{where} runs the packages of its image, so it takes no checkout and borrows none; "
            "build another image"
        )


def plugin_files(group: str, module: str, source: str) -> dict[str, str]:
    """With these on its path, an engine calls the module's `register` in each of its processes."""
    return {
        f"{module}.py": source,
        f"{module}-0.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {module}\nVersion: 0\n",
        f"{module}-0.dist-info/entry_points.txt": f"[{group}]\n{module} = {module}:register\n",
    }


def _count(backend: BackendConfig, spellings: tuple[str, ...]) -> int | None:
    for name in spellings:
        value = backend.args.get(name)
        if value is not None:
            if not str(value).isdigit():
                raise UsageError(f"the engine argument {name} must be a whole number, not '{value}'")
            return int(value)
    return None


def values(series: Series, *names: str) -> list[float]:
    """One value for each data-parallel replica, under the first of `names` that exists."""
    found = next((series[name] for name in names if name in series), [])
    ranks = [
        (labels.get("dp_rank"), (int(labels.get("tp_rank", 0)), int(labels.get("pp_rank", 0))))
        for labels, _ in found
    ]
    first_rank = dict(sorted(ranks, key=lambda pair: pair[1], reverse=True))  # the others repeat its figures
    return [
        value for (replica, rank), (_, value) in zip(ranks, found, strict=True) if rank == first_rank[replica]
    ]


def total(series: Series, *names: str) -> float | None:
    found = values(series, *names)
    return sum(found) if found else None


def labelled(series: Series, name: str, label: str, *beginnings: str) -> Series:
    """The lines of one metric whose label begins with one of these."""
    lines = [line for line in series.get(name, []) if line[0].get(label, "").startswith(beginnings)]
    return {name: lines}


def mean(series: Series, *names: str) -> float | None:
    found = values(series, *names)
    return sum(found) / len(found) if found else None


def described(settings: Mapping[str, Any]) -> str | None:
    """Those that are set, in a fixed order."""
    words = []
    for name, value in sorted(settings.items()):
        if isinstance(value, dict):
            words.append(described(value))
        elif value is not None and value is not False:
            words.append(f"{name}={value}")
    return " ".join(filter(None, words)) or None


def dtype_name(name: str) -> str:
    """One spelling for both engines."""
    return _DTYPE_NAMES.get(name, name)
