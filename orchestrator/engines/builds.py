"""What an engine's published wheels need of a machine, release by release."""

import re
from collections.abc import Sequence

from msgspec import Struct

Release = tuple[int, ...]
HOPPER, BLACKWELL = 9, 10  # the major number of their compute capability
# The oldest compute capability for which each major version of CUDA has kernels in PyTorch's wheels.
OLDEST_CAPABILITY = {12: (5, 0), 13: (7, 5)}
# Any driver of a major version of CUDA runs programs built for a later minor one.
OLDEST_DRIVER = {12: 525, 13: 580}

COMMIT = re.compile(r"[0-9a-f]{7,40}")
_RELEASE_NUMBER = re.compile(
    r"v?(\d+!)?\d+(\.\d+)*([-_.]?(a|b|c|rc|alpha|beta|post|dev)[-_.]?\d*)*(\+[\w.-]+)?", re.IGNORECASE
)
_REF = re.compile(r"\w[\w./+-]*")


class Build(Struct, frozen=True, kw_only=True):
    """Holds from the release `since` up to that of the next build."""

    since: Release
    cuda_major: int
    glibc: Release
    runs_on_blackwell: bool = True
    needs_toolkit: bool = False  # it compiles kernels with the machine's nvcc
    needs_cpp20: bool = False


def release_of(version: str) -> Release:
    """The leading numbers: (0, 8, 5) for 0.8.5.post1. Empty for a commit or a path."""
    numbers = re.match(r"\d+(\.\d+)+", version)
    return tuple(map(int, numbers[0].split("."))) if numbers else ()


def is_git_ref(version: str) -> bool:
    """A branch, a tag or pr/NUMBER: a name that is no release number, commit or wheel."""
    is_other = _RELEASE_NUMBER.fullmatch(version) or COMMIT.fullmatch(version) or version.endswith(".whl")
    return bool(_REF.fullmatch(version)) and not is_other


def dotted(release: Release) -> str:
    return ".".join(map(str, release))


def build_of(builds: Sequence[Build], version: str) -> Build | None:
    """`builds` are in the order of their releases."""
    release = release_of(version)
    return next((build for build in reversed(builds) if build.since <= release), None)


def first_past_driver(builds: Sequence[Build], cuda: Release | None) -> Release | None:
    """The first release that a driver for this version of CUDA cannot run."""
    if cuda is None:
        return None
    return next((build.since for build in builds if build.cuda_major > cuda[0]), None)
