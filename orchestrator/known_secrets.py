"""The secrets that this process has been given. Whatever reads settings hands them to `remember_secrets`."""

import base64
import html
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from urllib.parse import quote, quote_plus

from msgspec import Struct
from msgspec.structs import asdict

from orchestrator.records.config import BackendConfig
from orchestrator.text import as_text, escaped, one_line

MIN_SECRET_CHARS = 6  # shorter values are hidden where they are set, but would match all over a log
MIN_LINE_CHARS = 16
# In these fields of our records, the keys are names that someone chose, such as a backend `fusion_pass`.
KEYED_BY_NAME = frozenset({"backends", "models", "stand_ins", "setups", "gpu_hour_price"})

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

_remembered: set[str] = set()
_key_variables: set[str] = set()  # that backends name in api_key_env


def remember_secrets(*settings: object) -> None:
    _remembered.update(_secret_values(settings))
    known_secrets.cache_clear()


def remember_backend_secrets(backend: BackendConfig) -> None:
    """Its key is a secret whatever the name of the variable that holds it."""
    if backend.api_key_env:
        _key_variables.add(backend.api_key_env)
    remember_secrets(backend)


@cache
def known_secrets() -> tuple[str, ...]:
    """With those in the environment, longest first, and in each form in which text may repeat them."""
    forms = set()
    for value in {*_remembered, *_secret_values(os.environ)}:
        # A log may have each line of a secret apart, behind a prefix.
        long_lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= MIN_LINE_CHARS]
        for plain in {value, value.strip(), one_line(value), *long_lines}:
            if len(plain) >= MIN_SECRET_CHARS:
                forms |= _written_forms(plain)
    return tuple(sorted((form for form in forms if form.strip()), key=len, reverse=True))


def _written_forms(secret: str) -> set[str]:
    once = _backslashed(secret)
    twice = {again for form in once for again in _backslashed(form)}  # JSON within JSON, or within a repr
    raw = secret.encode(errors="surrogateescape")
    in_urls = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    in_base64 = {encode(raw).decode().rstrip("=") for encode in (base64.b64encode, base64.urlsafe_b64encode)}
    return {
        secret,
        as_text(secret),
        escaped(secret),
        html.escape(secret),
        *once,
        *twice,
        *in_urls,
        *in_base64,
    }


def _backslashed(text: str) -> set[str]:
    in_python = repr(text)[1:-1], repr(f'"{text}')[2:-1], repr(text.encode(errors="surrogateescape"))[2:-1]
    in_json = json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]
    return {*in_python, *in_json, in_json[0].replace("/", "\\/")}


def is_secret_name(name: str) -> bool:
    return name in _key_variables or _sounds_secret(name)


@lru_cache(maxsize=2**14)
def _sounds_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not name.endswith(("key_env", "per_token"))


def with_flags(items: Sequence[object]) -> Iterator[tuple[object, bool]]:
    """Each item, and whether it is a value of a flag such as --api-key, which may take several."""
    follows_secret_flag = False
    for item in items:
        if isinstance(item, str) and item.startswith("-"):
            yield item, False
            follows_secret_flag = bool(re.fullmatch(r"--[\w-]+", item)) and is_secret_name(item)
        else:
            yield item, follows_secret_flag


def _secret_values(data: object, is_secret: bool = False) -> Iterator[str]:
    if isinstance(data, Struct):
        for name, value in asdict(data).items():
            is_keyed_by_name = name in KEYED_BY_NAME and isinstance(value, dict)
            yield from _secret_values(list(value.values()) if is_keyed_by_name else value)
    elif isinstance(data, Mapping):
        for name, value in data.items():
            yield from _secret_values(value, is_secret or is_secret_name(str(name)))
    elif isinstance(data, list | tuple):
        for item, follows_secret_flag in with_flags(data):
            yield from _secret_values(item, is_secret or follows_secret_flag)
    elif is_secret and data is not None:
        yield str(data)
    elif isinstance(data, str):
        yield from _URL_PASSWORD.findall(data)
        for flag, name, *values in _ASSIGNMENT.findall(without_chosen_names(data)):
            if is_secret_name(flag or name):
                yield "".join(values)


def without_chosen_names(override: str) -> str:
    """`backends.NAME.KEY=VALUE`, or `backends={NAME:{KEY:VALUE}}`, without its NAMEs, which are no keys."""
    start = re.match(r"\+*(backends|models|stand_ins)([.=])", override)
    if not start:
        return override
    if start[2] == ".":
        return re.sub(r"\.[\w-]+", ".NAME", override, count=1)

    def unless_nested(key: re.Match[str]) -> str:
        before = override[: key.start()]
        return "NAME" if before.count("{") - before.count("}") == 1 else key[0]

    return re.sub(r"[\w-]+(?=\s*:)", unless_nested, override)
