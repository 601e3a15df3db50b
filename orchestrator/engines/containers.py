"""What a container runtime must be told, so that an engine in it can be measured like any other."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from orchestrator.records.config import BackendConfig

# Each with the verb that runs a command of our choice.
_RUNTIMES = {"docker": "run", "podman": "run", "apptainer": "exec", "singularity": "exec"}


def runtime_position(words: Sequence[object]) -> int | None:
    """Of the runtime in a command line. It need not come first, as in `sudo docker run`."""
    names = (PurePath(str(word)).name for word in words)
    return next((position for position, name in enumerate(names) if name in _RUNTIMES), None)


def is_contained(backend: BackendConfig) -> bool:
    """Its Python and its packages are an image's, and not the node's."""
    return backend.container or runtime_position(backend.launcher) is not None


def why_unusable(launcher: Sequence[str]) -> str | None:
    position = runtime_position(launcher)
    if position is None:
        return None
    runtime = PurePath(launcher[position]).name
    verb, rest = _RUNTIMES[runtime], launcher[position + 1 :]
    if len(rest) < 2 or rest[0] != verb:
        return f"must read [{runtime}, {verb}, OPTIONS..., IMAGE]"
    ours = ("-d", "--detach", "-t", "-it", "--tty", "--gpus", "--entrypoint", "--network", "--net", "-p")
    for word in rest:
        if verb == "run" and word.partition("=")[0] in ours:
            return f"must not have {word}: the orchestrator sets GPUs, network, entry point and output"
    return None


def with_options(launcher: Sequence[str], mounts: Mapping[str, str], gpu_ids: Sequence[str]) -> list[str]:
    """`mounts` has `ro` or `rw` for each folder, which keeps its path inside."""
    position = runtime_position(launcher)
    if position is None:
        return list(launcher)
    runtime = PurePath(launcher[position]).name
    volumes = [f"{folder}:{folder}:{mode}" for folder, mode in mounts.items()]
    if _RUNTIMES[runtime] == "exec":
        options = [f"--bind={volume}" for volume in volumes]
    else:
        # The host's network: an engine listens on loopback only, and a published port would add a proxy.
        options = ["--rm", "--network=host", "--ipc=host", "--entrypoint="]
        options += [f"--volume={volume}" for volume in volumes]
    after_verb = position + 2
    return [*launcher[:after_verb], *options, *_gpu_options(runtime, gpu_ids), *launcher[after_verb:]]


def _gpu_options(runtime: str, gpu_ids: Sequence[str]) -> list[str]:
    if not gpu_ids:
        return []
    if runtime == "docker":
        return [f'--gpus="device={",".join(gpu_ids)}"']  # it reads the value as CSV, hence the quotes
    if runtime == "podman":
        return [f"--device=nvidia.com/gpu={gpu_id}" for gpu_id in gpu_ids]
    return ["--nv"]
