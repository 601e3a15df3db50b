"""The command-line arguments that verbs share."""

import argparse
from pathlib import Path
from typing import NoReturn

from orchestrator.config.catalog import Catalog
from orchestrator.errors import UsageError
from orchestrator.records.config import Config


class Arguments(argparse.Namespace):
    overrides: list[str]
    catalog: Catalog

    def config(self) -> Config:
        from orchestrator.config.compose import compose  # Hydra is slow to import, and --help does without

        return compose(self.overrides, self.catalog)


class Parser(argparse.ArgumentParser):
    """Add a verb's own positional arguments before calling `parse`."""

    _optional_sweep: argparse.Action | None = None

    def __init__(self, verb: str, description: str | None, add_help: bool = True) -> None:
        super().__init__(
            f"python -m orchestrator {verb}", description=description, add_help=add_help, allow_abbrev=False
        )
        self.add_argument(
            "--config-dir", "-cd", metavar="DIR", help="a folder with your own sweep/, model/, backend/"
        )

    def add_optional_sweep(self, default: str | None, in_words: str) -> None:
        text = f"an id from `list`, `latest` or `previous` (default: {in_words})"
        self._optional_sweep = self.add_argument(
            "sweep", metavar="SWEEP", nargs="?", default=default, help=text
        )

    def add_format(self, *formats: str) -> None:
        self.add_argument("--format", choices=formats, default=formats[0], type=str.lower)

    def parse(self, argv: list[str]) -> Arguments:
        self.add_argument(
            "overrides", nargs="*", metavar="key=value", help="Hydra overrides, such as output_dir=DIR"
        )
        arguments = self.parse_intermixed_args(argv, Arguments())
        sweep = self._optional_sweep
        if sweep and "=" in (getattr(arguments, "sweep", None) or ""):
            arguments.overrides.insert(0, arguments.sweep)
            arguments.sweep = sweep.default
        folder = arguments.config_dir and Path(arguments.config_dir).expanduser().absolute()
        if folder and not folder.is_dir():
            raise UsageError(f"--config-dir {arguments.config_dir} is not a folder")
        arguments.catalog = Catalog(folder or None)
        return arguments

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog.strip()} --help")
