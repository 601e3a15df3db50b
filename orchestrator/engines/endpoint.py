"""An OpenAI-compatible server that already runs."""

from urllib.parse import urlsplit

from orchestrator.engines.base import Engine
from orchestrator.errors import UsageError
from orchestrator.records.config import BackendConfig


class Endpoint(Engine):
    fields = ("url", "served_model", "api_key_env")

    def check(self, backend: BackendConfig, where: str) -> None:
        super().check(backend, where)
        try:
            url = urlsplit(backend.url or "")
            valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise UsageError(f"{where}.url must be an address such as http://127.0.0.1:8000")
        if url.username or url.password or url.query:
            raise UsageError(f"{where}.url must not hold credentials or a query; name a key in api_key_env")

    def gpus_needed(self, backend: BackendConfig, tensor_parallel: int) -> int:
        return 0


ENGINE = Endpoint()
