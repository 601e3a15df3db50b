"""The files of the config groups: the user's first, then the shipped ones."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from orchestrator.errors import UsageError
from orchestrator.text import one_line

_PACKAGE = Path(__file__).resolve().parent.parent
# The wheel carries conf/ inside the package; a checkout has it alongside.
SHIPPED = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


@dataclass(frozen=True)
class Catalog:
    user_dir: Path | None = None

    def files(self, group: str) -> dict[str, Path]:
        roots = [SHIPPED, self.user_dir] if self.user_dir else [SHIPPED]
        return {path.stem: path for root in roots for path in sorted((root / group).glob("*.yaml"))}

    def load(self, group: str, name: str) -> dict[str, Any] | None:
        path = {stem.lower(): path for stem, path in self.files(group).items()}.get(name.lower())
        if path is None:
            return None
        try:
            content = OmegaConf.to_container(OmegaConf.load(path), resolve=True)
        except (yaml.YAMLError, OmegaConfBaseException, OSError, UnicodeError) as error:
            raise UsageError(f"{path}: {one_line(error)}") from None
        if not isinstance(content, dict):
            raise UsageError(f"{path}: expected `key: value` lines, found a list")
        return {str(key): value for key, value in content.items()}

    def as_arguments(self) -> list[str]:
        return ["--config-dir", str(self.user_dir)] if self.user_dir else []
