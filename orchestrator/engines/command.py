"""Any OpenAI-compatible server, started by the user's own command."""

import shlex

from orchestrator.engines.base import Engine, Site
from orchestrator.engines.installable import flag_words
from orchestrator.errors import UsageError
from orchestrator.records.config import BackendConfig
from orchestrator.records.plan import Launch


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

    def command(self, launch: Launch, site: Site) -> list[str]:
        """Each of `args` fills its placeholder, or else is added as a flag."""
        setup = launch.setup
        words = [
            word.replace("{tensor_parallel}", str(setup.tensor_parallel)) for word in _words(setup.backend)
        ]
        for name, value in setup.backend.args.items():
            placeholder = f"{{args.{name}}}"
            if any(placeholder in word for word in words):
                words = [word.replace(placeholder, str(value)) for word in words]
            else:
                words += flag_words(name, value)
        return [fill(word, site) for word in words]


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
