"""What a cell's MLflow run holds beside its result."""

import msgspec
from msgspec import Struct

from orchestrator.records.measurement import Provenance, Recipe, Sample
from orchestrator.store.reproduce import reproduce_script

REQUESTS_FILE = "requests.parquet"


class Evidence(Struct, frozen=True, kw_only=True):
    samples: list[Sample] = []
    recipe: Recipe | None = None
    engine_log: str = ""
    lost_attempts_log: str = ""
    provenance: list[Provenance] = []  # one for each launch
    requests_parquet: bytes = b""
    finished_ms: int = 0  # of its last launch

    @property
    def source(self) -> str:
        """Tells whether a run is up to date."""
        return f"{len(self.provenance)}/{self.finished_ms}"

    def files(self) -> dict[str, bytes]:
        files = {
            "engine.log": self.engine_log.encode(),
            "lost-attempts.log": self.lost_attempts_log.encode(),
            REQUESTS_FILE: self.requests_parquet,
        }
        if self.recipe:
            files["reproduce.sh"] = reproduce_script(self.recipe).encode()
        if self.provenance:
            files["provenance.json"] = msgspec.json.format(msgspec.json.encode(self.provenance))
        return {name: content for name, content in files.items() if content}
