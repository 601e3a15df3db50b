"""Lists what can be put back in a backend that regressed, and puts it back."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from orchestrator.analysis.differences import likeliest_first
from orchestrator.analysis.setups import ENGINE_SETTINGS, KERNELS
from orchestrator.engines import engine_for
from orchestrator.known_secrets import is_secret_name
from orchestrator.records.config import BackendConfig
from orchestrator.records.result import CellResult
from orchestrator.records.suspect import Suspect
from orchestrator.records.sweep import SetupDescription
from orchestrator.text import REDACTED

KERNEL_ARG, PACKAGES = "attention_backend", "package"
LEAST_LOSS_OF_CAPACITY = 0.01
_FLAG = re.compile(r"--?[A-Za-z]")
_PROGRAM = ""  # in place of a flag, for the words of a command that come before its first


class Side(Struct, frozen=True):
    backend: BackendConfig
    result: CellResult
    setup: SetupDescription


def suspects_between(base: Side, new: Side) -> list[Suspect]:
    """The user's choices come first and the engine's last, since of two that would do, the first is named."""
    fixed = list(_fixed(base, new))
    if base.backend.kind != new.backend.kind:
        return fixed
    found = [*_arguments(base, new), *_flags(base, new), *_variables(base, new), *fixed]
    if engine_for(new.backend.kind).installable:
        named = {suspect.name for suspect in found}
        chosen_by_engine = [*_attention_kernel(base, new), *_settings(base, new), *_capacity(base, new)]
        found += _packages(base, new)
        found += {suspect.name: suspect for suspect in chosen_by_engine if suspect.name not in named}.values()
    return list(map(_without_secrets, found))


def restored(new: BackendConfig, base: BackendConfig, suspects: Sequence[Suspect]) -> BackendConfig:
    """`base` is resolved, so that it can lend its packages."""
    args, env, flags = dict(new.args), dict(new.env), dict[str, list[str] | None](_flags_of(new))
    borrowed = list(new.borrowed)
    for suspect in suspects:
        args |= suspect.args
        env |= suspect.env
        flags |= suspect.flags
        borrowed += suspect.packages
    command = tuple(word for words in flags.values() for word in words or ())
    return replace(
        new,
        args={name: value for name, value in args.items() if value is not None or name in base.args},
        env={name: value for name, value in env.items() if value is not None},
        command=command if any(suspect.flags for suspect in suspects) else new.command,
        borrowed=tuple(borrowed),
        lender=base if len(borrowed) > len(new.borrowed) else new.lender,
    )


def _without_secrets(suspect: Suspect) -> Suspect:
    """Redaction finds a secret by its value only if that is long."""
    if not is_secret_name(suspect.name.lstrip("-")):
        return suspect
    return replace(suspect, base=suspect.base and REDACTED, new=suspect.new and REDACTED)


def _fixed(base: Side, new: Side) -> Iterator[Suspect]:
    """With these put back, it would be the base itself."""

    def settings(backend: BackendConfig) -> dict[str, object]:
        return {
            "kind": backend.kind,
            "program": " ".join(_flags_of(backend).get(_PROGRAM, ())) or None,
            "launcher": " ".join(map(str, backend.launcher)) or None,
            "tensor_parallel": backend.tensor_parallel,
            "url": backend.url,
            "served_model": backend.served_model,
            "start": backend.start,
        }

    for name, before, after in _differing(settings(base.backend), settings(new.backend)):
        why = "it is part of what the backend is"
        yield Suspect(kind="setting", name=name, base=_text(before), new=_text(after), why_untried=why)


def _differing(base: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for name in {**new, **base}:
        if base.get(name) != new.get(name):
            yield name, base.get(name), new.get(name)


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _arguments(base: Side, new: Side) -> Iterator[Suspect]:
    for name, before, after in _differing(base.backend.args, new.backend.args):
        yield Suspect(kind="argument", name=name, base=_text(before), new=_text(after), args={name: before})


def _flags(base: Side, new: Side) -> Iterator[Suspect]:
    def value_of(words: list[str] | None) -> str | None:
        if not words:
            return None
        return " ".join([*words[0].split("=", 1)[1:], *words[1:]]) or "set"

    for flag, before, after in _differing(_flags_of(base.backend), _flags_of(new.backend)):
        if flag != _PROGRAM:
            yield Suspect(
                kind="argument", name=flag, base=value_of(before), new=value_of(after), flags={flag: before}
            )


def _flags_of(backend: BackendConfig) -> dict[str, list[str]]:
    """Each flag of its command, with the words from there to the next."""
    command = backend.command
    flags: dict[str, list[str]] = {}
    flag = _PROGRAM
    for word in shlex.split(command) if isinstance(command, str) else map(str, command):
        if _FLAG.match(word):
            flag = word.partition("=")[0]
            while flag in flags:  # each mention keeps its place
                flag += " again"
        flags.setdefault(flag, []).append(word)
    return flags


def _variables(base: Side, new: Side) -> Iterator[Suspect]:
    is_engine = engine_for(new.backend.kind).installable
    for name, before, after in _differing(base.backend.env, new.backend.env):
        if not (is_engine and name == "PYTHONPATH"):  # that holds its packages, or its code
            yield Suspect(
                kind="variable", name=name, base=_text(before), new=_text(after), env={name: before}
            )


def _packages(base: Side, new: Side) -> list[Suspect]:
    before, after = base.setup.get(PACKAGES, {}), new.setup.get(PACKAGES, {})
    if not (before and after):
        return []
    suspects, with_torch = [], {}
    for name in sorted((name for name, _, _ in _differing(before, after)), key=likeliest_first):
        if name == engine_for(new.backend.kind).module:
            continue
        suspect = Suspect(kind="package", name=name, base=before.get(name), new=after.get(name))
        if name not in before:
            suspects.append(replace(suspect, why_untried="a package cannot be taken out"))
        elif "torch" in before and name.startswith(("torch", "nvidia-cu", "nvidia-nccl")):
            with_torch[name] = before[name]  # they are built for each other, and load each other by path
        else:
            suspects.append(replace(suspect, packages={name: before[name]}))
    if with_torch:
        name, *others = with_torch
        together = Suspect(
            kind="package",
            name=f"{name}, with {', '.join(others)}" if others else name,
            base=before[name],
            new=after.get(name),
            packages={"torch": before["torch"], **with_torch},
        )
        suspects.insert(0, together)
    return suspects


def _attention_kernel(base: Side, new: Side) -> Iterator[Suspect]:
    before, after = base.result.attention_backend, new.result.attention_backend
    if before and after and before != after:
        why_untried = "it is several kernels" if "+" in before else None
        args = {KERNEL_ARG: before}
        yield Suspect(
            kind="kernel", name=KERNEL_ARG, base=before, new=after, args=args, why_untried=why_untried
        )


def _settings(base: Side, new: Side) -> Iterator[Suspect]:
    """Each is tried as the argument of its name. Where there is none, the engine does not start."""
    for section in (KERNELS, ENGINE_SETTINGS):
        for name, before, after in _differing(base.setup.get(section, {}), new.setup.get(section, {})):
            is_kernel = section == KERNELS
            if before is None or after is None or name == KERNEL_ARG:
                continue
            suspect = Suspect(kind="kernel" if is_kernel else "setting", name=name, base=before, new=after)
            value = _as_argument(before)
            is_named_after_a_file = is_kernel and not name.endswith("_backend")
            if engine_for(new.backend.kind).can_be_told(name, value) and not is_named_after_a_file:
                yield replace(suspect, args={name: value})
            else:
                yield replace(suspect, why_untried="no argument sets it")


def _capacity(base: Side, new: Side) -> Iterator[Suspect]:
    before, after = base.result.real_capacity_tokens, new.result.real_capacity_tokens
    if not (before and after) or after > (1 - LEAST_LOSS_OF_CAPACITY) * before:
        return
    token_bytes = (base.result.kv_plain_gpu_bytes_per_token or 0) / (base.result.compression_rate or 1)
    args = engine_for(new.backend.kind).capacity_args(before, math.ceil(before * token_bytes))
    yield Suspect(
        kind="capacity",
        name="kv_capacity_tokens",
        base=str(before),
        new=str(after),
        args=args,
        why_untried=None if args and all(args.values()) else "no argument sets it",
    )


def _as_argument(setting: str) -> object:
    """Settings are stored as Python prints them."""
    try:
        return msgspec.json.decode(setting.lower() if setting in ("True", "False") else setting)
    except msgspec.DecodeError:
        return setting
