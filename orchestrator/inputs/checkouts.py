"""An engine's source in a local git repository. Nothing here changes the repository's files or history."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator.engines.base import Engine
from orchestrator.inputs.git import GitError, git
from orchestrator.records.config import Revision

Git = Callable[..., str]
DIGEST_CHARS = 12
_FIND_MODULE = "import importlib.util as u, sys; s = u.find_spec(sys.argv[1]); print(s and s.origin or '')"
_FINDING_S = 30


@dataclass(frozen=True)
class Checkout:
    root: Path
    package: str  # the engine's folder, below the root
    compiled_sources: tuple[str, ...]

    def commit_of(self, ref: str) -> str:
        return git(self.root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")

    def revision(self) -> Revision:
        """Of its files as they are now. The digest is git's own, of the tree that they would make."""
        commit = self.commit_of("HEAD")
        with self.scratch_git() as scratch_git:
            tree = self.working_tree(scratch_git)
        is_clean = tree == git(self.root, "rev-parse", f"{commit}^{{tree}}")
        return Revision(commit, None if is_clean else tree[:DIGEST_CHARS])

    def working_tree(self, scratch_git: Git) -> str:
        """New files count only where the engine is made of them: elsewhere they may be our own results."""
        scratch_git("add", "--update")
        sources = [self.package, *self.compiled_sources]
        new_files = scratch_git("ls-files", "-z", "--others", "--exclude-standard", "--", *sources)
        scratch_git("update-index", "--add", "-z", "--stdin", given=new_files)
        return scratch_git("write-tree")

    @contextmanager
    def scratch_git(self) -> Iterator[Git]:
        """Git, with a copy of the index and a temporary place for new objects."""
        index = self.root / git(self.root, "rev-parse", "--git-path", "index")
        objects = self.root / git(self.root, "rev-parse", "--git-path", "objects")
        with tempfile.TemporaryDirectory() as folder:
            if index.exists():
                shutil.copy2(index, f"{folder}/index")  # with its time, by which git tells what is edited
            variables = {
                "GIT_INDEX_FILE": f"{folder}/index",
                "GIT_OBJECT_DIRECTORY": folder,
                "GIT_ALTERNATE_OBJECT_DIRECTORIES": json.dumps(str(objects), ensure_ascii=False),
            }
            yield partial(git, self.root, variables=variables)


def checkout_at(folder: Path, engine: Engine) -> Checkout:
    """`folder` is the repository's root, or the one in it that holds the engine's package."""
    root = Path(git(folder, "rev-parse", "--show-toplevel"))
    for package in (folder / str(engine.module), folder / "python" / str(engine.module)):
        if (package / "__init__.py").is_file():
            return _checkout_of(package.resolve(), root, engine)
    raise GitError(f"it has no {engine.module}/__init__.py, at its top or under python/")


def imported_checkout(python: list[str], env: Mapping[str, str], engine: Engine) -> Checkout | None:
    """The one from which this Python takes the engine, by an editable install or by PYTHONPATH."""
    command = [*python, "-c", _FIND_MODULE, str(engine.module)]
    try:
        found = subprocess.run(
            command, env=env, input="", capture_output=True, text=True, timeout=_FINDING_S, check=True
        )
        module = Path(found.stdout.strip().rpartition("\n")[2]).resolve()
        if module.name != "__init__.py":
            return None
        git(module.parent, "ls-files", "--error-unmatch", module.name)  # an environment may lie in a clone
        root = Path(git(module.parent, "rev-parse", "--show-toplevel"))
        checkout = _checkout_of(module.parent, root, engine)
        checkout.commit_of("HEAD")
    except (OSError, subprocess.SubprocessError, GitError):
        return None
    is_a_test_double = "tests" in Path(checkout.package).parts  # its repository is not the engine's
    return None if is_a_test_double else checkout


def _checkout_of(package: Path, root: Path, engine: Engine) -> Checkout:
    if not package.is_relative_to(root):
        raise GitError(f"{package} lies outside the repository")
    top = (
        package.parent.parent
        if package.parent.name == "python" and package.parent != root
        else package.parent
    )
    compiled_sources = tuple(str((top / path).relative_to(root)) for path in engine.compiled_sources)
    return Checkout(root, str(package.relative_to(root)), compiled_sources)
