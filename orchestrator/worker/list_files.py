"""Runs in an engine's Python. Prints each distribution's files, by their path below a folder on sys.path.

It takes the names of distributions. With `--beside`, it takes top-level folders, and prints the
distributions that have files in them.
"""

import json
import sys
from importlib import metadata, util
from pathlib import Path


def recorded_files(found: metadata.Distribution) -> dict[str, str]:
    """Without scripts and data, which lie outside the folder."""
    paths = found.files if found.read_text("RECORD") else None
    inside = [path for path in paths or [] if path.parts[0] != ".." and not path.is_absolute()]
    return {str(path): str(found.locate_file(path)) for path in inside}


def files_of(found: metadata.Distribution, name: str) -> dict[str, str]:
    recorded = recorded_files(found)
    is_editable = '"editable":true' in (found.read_text("direct_url.json") or "").replace(" ", "")
    if recorded and not is_editable and not is_shadowed(name.replace("-", "_"), recorded):
        return recorded
    modules = (found.read_text("top_level.txt") or name.replace("-", "_")).split()
    code = {path: file for module in modules for path, file in module_files(module).items()}
    if not code:
        return {}
    return code | files_below(Path(found._path))  # type: ignore[attr-defined]


def is_shadowed(module: str, recorded: dict[str, str]) -> bool:
    """By a checkout that comes earlier on the path."""
    installed = recorded.get(f"{module}/__init__.py")
    spec = util.find_spec(module) if installed else None
    return bool(
        installed and spec and spec.origin and Path(spec.origin).resolve() != Path(installed).resolve()
    )


def module_files(module: str) -> dict[str, str]:
    spec = util.find_spec(module) if module.isidentifier() else None
    if spec and spec.submodule_search_locations:
        return files_below(Path(next(iter(spec.submodule_search_locations))))
    return files_below(Path(spec.origin)) if spec and spec.origin and spec.has_location else {}


def files_below(top: Path) -> dict[str, str]:
    files = [top] if top.is_file() else [file for file in top.rglob("*") if file.is_file()]
    sources = [file for file in files if "__pycache__" not in file.parts]
    return {str(file.relative_to(top.parent)): str(file.absolute()) for file in sources}


def main(arguments: list[str]) -> None:
    # The first of two copies on the path is the one that gets imported.
    named = [found for found in metadata.distributions() if found.metadata["Name"]]
    by_name = {found.metadata["Name"].lower().replace("_", "-"): found for found in reversed(named)}
    if arguments[0] != "--beside":
        json.dump({name: files_of(by_name[name], name) for name in arguments if name in by_name}, sys.stdout)
        return
    folders = tuple(f"{folder}/" for folder in arguments[1:])
    neighbours = {}
    for name, found in by_name.items():
        lines = (found.read_text("RECORD") or "").splitlines()
        if any(line.startswith(folders) for line in lines):
            files = recorded_files(found)
            neighbours[name] = {path: file for path, file in files.items() if path.startswith(folders)}
    json.dump(neighbours, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1:])
