"""Keeps secrets out of everything that is stored or shown."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

REDACTED = "<redacted>"
MIN_SECRET_CHARS = 6  # shorter values are hidden where they are set, but would match all over a log

# Whole words only, so that max_num_batched_tokens and num_key_value_heads stay readable.
_SECRET_NAME = re.compile(
    r"(token|[_-]key|apikey|[_-]pat|[_-]pass|[_-]pwd|auth|authorization|cookie|dsn)([_-]?\d*)$"
    r"|^(key|pass|sig)$|signature|secret|passw|credential|webhook|(api|access|private)[_-]?key",
    re.IGNORECASE,
)
# --name VALUE, name=VALUE, and "name": "VALUE" as in JSON or a header.
_ASSIGNMENT = re.compile(
    r"""(?=(?<![\w-])(?:--([\w-]+)[= ]+|([\w-]+)["']?\s*[=:]\s*)"""
    r"""(?:Bearer |Basic )?(?:"([^"]+)"|'([^']+)'|([^\s"'&,}]+)))"""
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_KNOWN_SHAPES = re.compile(
    r"(?<=://)[^/\s@'\"]+(?=@)|(?<=Bearer )[\w.~+/=-]{6,}"
    r"|\b(?:hf_[A-Za-z0-9]{30,}|(?:sk-|gh[pos]_)[\w-]{20,})"
)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not name.endswith(("key_env", "per_token"))


def _secret_values(data: Any, named_secret: bool = False) -> Iterator[str]:
    if isinstance(data, Mapping):
        for name, value in data.items():
            yield from _secret_values(value, named_secret or is_secret_name(str(name)))
    elif isinstance(data, list | tuple):
        for item, after_secret_flag in _with_flags(data):
            yield from _secret_values(item, named_secret or after_secret_flag)
    elif named_secret and data is not None:
        yield str(data)
    elif isinstance(data, str):
        yield from _URL_PASSWORD.findall(data)
        for flag, name, *values in _ASSIGNMENT.findall(data):
            if is_secret_name(flag or name):
                yield "".join(values)


def _with_flags(items: Sequence[Any]) -> Iterator[tuple[Any, bool]]:
    """Each item, and whether it is a value of a flag such as --api-key, which may take several."""
    secret = False
    for item in items:
        is_flag = isinstance(item, str) and item.startswith("-")
        yield item, secret and not is_flag
        secret = bool(re.fullmatch(r"--[\w-]+", item)) and is_secret_name(item) if is_flag else secret


class Redactor:
    """Finds the secrets in this process's environment and in `sources`, then hides them anywhere."""

    def __init__(self, *sources: Any) -> None:
        found = {value for source in (os.environ, *sources) for value in _secret_values(source)}
        self._values = sorted((v for v in found if len(v) >= MIN_SECRET_CHARS), key=len, reverse=True)

    def text(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, REDACTED)
        return _KNOWN_SHAPES.sub(REDACTED, text)

    def override(self, argument: str) -> str:
        """A command-line override, with all of its value hidden if any of it may be a secret."""
        key, _, value = argument.partition("=")
        # The names in it: parts of the key, keys within the value, and flags.
        names = re.findall(r"[\w-]+", key) + re.findall(r"--[\w-]+|[\w-]+(?=['\"]?[:=])", value)
        named = any(map(is_secret_name, names))
        only_names_a_variable = re.fullmatch(r"\$\{oc\.env:\w+}", value)
        hide = (named and not only_names_a_variable) or self.text(value) != value
        return f"{key}={REDACTED}" if hide else argument

    def data(self, data: Any) -> Any:
        """A copy of JSON-like data."""
        if isinstance(data, Mapping):
            return {
                name: REDACTED if value is not None and is_secret_name(str(name)) else self.data(value)
                for name, value in data.items()
            }
        if isinstance(data, list | tuple):
            return [REDACTED if secret else self.data(item) for item, secret in _with_flags(data)]
        return self.text(data) if isinstance(data, str) else data
