"""Lends packages from one environment to another, as a folder of links that comes first on the path."""

import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.records.failure import LaunchError
from orchestrator.text import one_line
from orchestrator.worker.cache import built_once
from orchestrator.worker.environments import BORROWED

Files = dict[str, str]  # the path below a folder on sys.path -> the file
_LIST_FILES = Path(__file__).with_name("list_files.py")


@dataclass(frozen=True)
class Interpreter:
    python: str
    variables: dict[str, str]

    def output_of(self, code: str, *arguments: str) -> str:
        command = [self.python, "-c", code, *arguments]
        done = subprocess.run(command, env=self.variables, capture_output=True, text=True, check=False)
        if done.returncode or not done.stdout:
            raise LaunchError(f"cannot look into the packages of {self.python}: {one_line(done.stderr)}")
        return done.stdout.splitlines()[-1]

    def files_by_distribution(self, *arguments: str) -> dict[str, Files]:
        found: dict[str, Files] = json.loads(self.output_of(_LIST_FILES.read_text(), *arguments))
        return found


def borrowed_folder(
    names: Sequence[str], lender: Interpreter, borrower: Interpreter, cache_dir: Path
) -> Path:
    lent = _lent_files(names, lender)
    _refuse_other_python(lent, borrower)
    # Only one copy of a folder such as nvidia/ may get imported, so ours needs all else that is in it.
    folders = {path.partition("/")[0] for path in lent if "/" in path} - {"__pycache__"}
    links: Files = {}
    for name, files in borrower.files_by_distribution("--beside", *folders).items():
        if name not in names:
            links |= files
    links |= lent
    return built_once(cache_dir / BORROWED, names[0], links, lambda folder: link_files(links, folder))


def link_files(links: Files, folder: Path) -> None:
    for path, file in links.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).symlink_to(file)


def _lent_files(names: Sequence[str], lender: Interpreter) -> Files:
    found = lender.files_by_distribution(*names)
    for name in names:
        if name not in found:
            raise LaunchError(
                f"cannot borrow {name}: the lender, {lender.python}, has no such package; "
                "take it out of `borrowed`"
            )
        if not found[name]:
            raise LaunchError(
                f"cannot borrow {name}: the lender's copy lists no files, and no module has its name; "
                "install it there with pip or uv"
            )
    return {path: file for files in found.values() for path, file in files.items()}


def _refuse_other_python(lent: Files, borrower: Interpreter) -> None:
    """Or else the import fails, or a package quietly falls back to its slow, pure Python."""
    built_for = set(re.findall(r"\.(cpython-\d+)-[\w-]+\.so$", "\n".join(lent), re.MULTILINE))
    if not built_for:
        return
    own = borrower.output_of("import sys; print(sys.implementation.cache_tag)")
    if own not in built_for:
        raise LaunchError(
            f"cannot borrow packages built for {min(built_for)} into {own}; "
            "give both backends the same `python_versions`"
        )
