"""Any OpenAI-compatible server, started by the user's own command."""

import re
import shlex
from pathlib import Path

from orchestrator.config.axes import argument_name
from orchestrator.engines.base import Engine, Site
from orchestrator.engines.installable import flag_words
from orchestrator.errors import UsageError
from orchestrator.records.config import BackendConfig
from orchestrator.records.plan import Launch

_PLACEHOLDER = re.compile(r"\{args\.([\w.-]+)}")


class Command(Engine):
    fields = ("command", "args", "env", "gpus", "tensor_parallel", "served_model", "api_key_env")

    def check(self, backend: BackendConfig, where: str) -> None:
        super().check(backend, where)
        try:
            words = _words(backend)
        except ValueError as error:
            raise UsageError(f"{where}.command: {error}") from None
        if not any("{port}" in str(word) for word in [*words, *backend.env.values()]):
            raise UsageError(
                f'{where}.command must tell the server its port: [my-server, --port, "{{port}}"]'
            )
        _refuse_idle_args(backend, words, where)

    def command(self, launch: Launch, site: Site) -> list[str]:
        """Each of `args` fills its placeholder, or else is added as a flag."""
        setup, args = launch.setup, launch.setup.backend.args
        words = [
            word.replace("{tensor_parallel}", str(setup.tensor_parallel)) for word in _words(setup.backend)
        ]
        placed = _placeholders(words)
        words = [_PLACEHOLDER.sub(lambda found: str(args[argument_name(found[1])]), word) for word in words]
        words += [word for name in args if name not in placed for word in flag_words(name, args[name])]
        return [fill(word, site) for word in words]


def why_unfilled(backend: BackendConfig) -> str | None:
    """Known only once the grid's axes have given their values."""
    unfilled = [name for name in _placeholders(_words(backend)) if backend.args.get(name) is None]
    return f"its command has {{args.{unfilled[0]}}}, which has no value" if unfilled else None


def _placeholders(words: list[str]) -> list[str]:
    return [argument_name(name) for word in words for name in _PLACEHOLDER.findall(word)]


def _refuse_idle_args(backend: BackendConfig, words: list[str], where: str) -> None:
    is_shell_line = Path(words[0]).name.endswith("sh") and "-c" in words if words else False
    flags = {argument_name(word.partition("=")[0]) for word in words if word.startswith("--")}
    for name in backend.args.keys() - _placeholders(words):
        if is_shell_line or name in flags:
            raise UsageError(
                f"{where}.args.{name} would not reach the server; put {{args.{name}}} in its command"
            )


def fill(text: str, site: Site) -> str:
    # Not str.format: other braces, as in JSON, are the user's own.
    return (
        text.replace("{port}", str(site.port))
        .replace("{model}", site.model_path)
        .replace("{version}", site.version)
    )


def _words(backend: BackendConfig) -> list[str]:
    return (
        shlex.split(backend.command) if isinstance(backend.command, str) else list(map(str, backend.command))
    )


ENGINE = Command()
