"""The command-line arguments that verbs share."""

import argparse
from pathlib import Path
from typing import NoReturn

from orchestrator.config.catalog import Catalog
from orchestrator.errors import UsageError
from orchestrator.results.store import Store, locate_store


class Parser(argparse.ArgumentParser):
    """Add a verb's own positional arguments before calling `parse`."""

    def __init__(self, verb: str, description: str | None, add_help: bool = True) -> None:
        super().__init__(
            f"python -m orchestrator {verb}", description=description, add_help=add_help, allow_abbrev=False
        )
        self.add_argument(
            "--config-dir", "-cd", metavar="DIR", help="a folder with your own sweep/, model/, backend/"
        )

    def add_format(self, *formats: str) -> None:
        self.add_argument("--format", choices=formats, default=formats[0], type=str.lower)

    def parse(self, argv: list[str]) -> argparse.Namespace:
        self.add_argument(
            "overrides", nargs="*", metavar="key=value", help="Hydra overrides, such as output_dir=DIR"
        )
        arguments = self.parse_intermixed_args(argv)
        folder = arguments.config_dir and Path(arguments.config_dir).expanduser().absolute()
        if folder and not folder.is_dir():
            raise UsageError(f"--config-dir {arguments.config_dir} is not a folder")
        arguments.catalog = Catalog(folder or None)
        return arguments

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog.strip()} --help")


def store_of(arguments: argparse.Namespace) -> Store:
    from orchestrator.config.compose import compose  # not for --help

    return locate_store(compose(arguments.overrides, arguments.catalog).output_dir)


def existing_store_of(arguments: argparse.Namespace) -> Store:
    if (store := store_of(arguments)).absent:
        raise UsageError(f"no results in {store.database}; run a sweep, or give its output_dir=DIR")
    return store
