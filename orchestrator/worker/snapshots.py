"""Copies a checkout's Python code into cache_dir, so that later edits cannot reach a running sweep."""

import re
from pathlib import Path

from orchestrator.engines import engine_for
from orchestrator.inputs.checkouts import Checkout, Git, checkout_at
from orchestrator.inputs.git import GitError
from orchestrator.inputs.sources import installed_commit
from orchestrator.records.config import BackendConfig
from orchestrator.records.failure import LaunchError
from orchestrator.worker.borrowing import Files, Interpreter, link_files
from orchestrator.worker.cache import built_once
from orchestrator.worker.environments import SNAPSHOTS, installed_packages

_BUILT_FILE = re.compile(r"\.so(\.\d+)*$|/_version\.py$")
_COMMIT_IN_VERSION = re.compile(r"\+g([0-9a-f]{7,40})")


def snapshot_folder(backend: BackendConfig, environment: Interpreter, cache_dir: Path) -> Path:
    """It goes first on the path, and has links to what the installed engine's build added to its source."""
    module = str(engine_for(backend.kind).module)
    installed = environment.files_by_distribution(module).get(module, {})

    def build(folder: Path) -> None:
        version = installed_packages(environment.python, environment.variables).get(module, "")
        try:
            _copy(backend, version, installed, folder)
        except GitError as error:
            raise LaunchError(
                f"cannot copy the checkout {backend.checkout} ({error}); each node needs it at that path"
            ) from None

    recipe = [backend.revision, backend.version, backend.accept_other_kernels, installed]
    return built_once(cache_dir / SNAPSHOTS, f"{module}-{backend.commit}", recipe, build)


def _copy(backend: BackendConfig, installed_version: str, installed: Files, folder: Path) -> None:
    checkout = checkout_at(Path(str(backend.checkout)), engine_for(backend.kind))
    with checkout.scratch_git() as git:
        tree = _planned_tree(backend, checkout, git)
        if not backend.accept_other_kernels:
            _refuse_other_kernels(backend, installed_version, checkout, tree, git)
        git("read-tree", f"{tree}:{checkout.package}")
        git("checkout-index", "--all", f"--prefix={folder / Path(checkout.package).name}/")
        link_files(_built_files(installed, checkout, folder, git), folder)


def _planned_tree(backend: BackendConfig, checkout: Checkout, git: Git) -> str:
    if not backend.uncommitted_changes:
        return str(backend.commit)
    tree = checkout.working_tree(git)
    if not tree.startswith(backend.uncommitted_changes):
        raise LaunchError(
            f"{checkout.root} was edited after the sweep was planned, and before this node had a copy; "
            "put it back, or run the sweep afresh"
        )
    return tree


def _refuse_other_kernels(
    backend: BackendConfig, version: str, checkout: Checkout, tree: str, git: Git
) -> None:
    sources = checkout.compiled_sources
    if not git("ls-tree", tree, "--", *sources):
        return
    in_version = _COMMIT_IN_VERSION.search(version)
    built_from = installed_commit(backend) or (
        in_version[1] if in_version else f"v{version.partition('+')[0]}"
    )
    packages = f"{backend.kind} {version}, whose packages it runs on"
    otherwise = "or set accept_other_kernels=true on the backend to measure only its Python code"
    try:
        commit = checkout.commit_of(built_from)
    except GitError:
        raise LaunchError(
            f"cannot tell whether {checkout.root} has the kernels of {packages}, as it lacks {built_from}; "
            f"fetch that (git fetch --tags), {otherwise}"
        ) from None
    differing = git("diff-tree", "-r", "--name-only", commit, tree, "--", *sources).splitlines()
    if differing:
        raise LaunchError(
            f"{checkout.root} has other compiled code than {packages}, such as {differing[0]}; give the "
            f"backend a `version` with the same, or build it and name only its `python`, {otherwise}"
        )


def _built_files(installed: Files, checkout: Checkout, folder: Path, git: Git) -> Files:
    """Those that git would ignore. Any other that the checkout lacks has been deleted there."""
    package = Path(checkout.package)
    lacking = [
        path
        for path in installed
        if path.startswith(f"{package.name}/") and "__pycache__" not in path and not (folder / path).exists()
    ]
    in_checkout = {str(package.parent / path): path for path in lacking}
    ignored = git(
        "check-ignore", "--no-index", "-z", "--stdin", given="\0".join(in_checkout), fine_codes=(0, 1)
    )
    built = {in_checkout[path] for path in ignored.split("\0") if path}
    return {path: installed[path] for path in lacking if path in built or _BUILT_FILE.search(path)}
