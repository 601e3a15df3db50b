"""Runs git, without a terminal to ask on."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from orchestrator.text import one_line

# A hook of git sets these, and they would lead every command to that hook's repository.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")


class GitError(Exception):
    pass


def git(
    folder: Path,
    *arguments: str,
    given: str = "",
    variables: Mapping[str, str] | None = None,
    timeout_s: float | None = None,
    fine_codes: tuple[int, ...] = (0,),
) -> str:
    env = {name: value for name, value in os.environ.items() if name not in _OF_A_HOOK}
    env |= {"GIT_TERMINAL_PROMPT": "0", **(variables or {})}
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *arguments],
            input=os.fsencode(given),
            env=env,
            capture_output=True,
            timeout=timeout_s,
            check=False,
        )
    except FileNotFoundError:
        raise GitError("git is not installed") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git did not answer within {timeout_s} s") from None
    if done.returncode not in fine_codes:
        raise GitError(one_line(done.stderr.decode(errors="replace"), 300))
    return os.fsdecode(done.stdout).removesuffix("\n")
