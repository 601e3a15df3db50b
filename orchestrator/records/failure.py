"""Why a cell has no figures. Code decides on the cause; the reason is for people."""

from enum import StrEnum

from msgspec import Struct


class Cause(StrEnum):
    """These values are stored, so they never change."""

    # The cell was skipped.
    UNSUPPORTED = "unsupported"
    DUPLICATE = "duplicate"
    NOT_TRIED = "not_tried"
    # The engine failed.
    ENGINE_EXITED = "engine_exited"
    ENGINE_NOT_READY = "engine_not_ready"
    CACHE_TOO_SMALL = "cache_too_small"
    REQUEST_FAILED = "request_failed"
    TIMED_OUT = "timed_out"
    # Something around the engine failed.
    SETUP = "setup"
    ACCESS_REFUSED = "access_refused"
    UNREACHABLE = "unreachable"
    WORKER_LOST = "worker_lost"
    GPU_SHARED = "gpu_shared"
    DISK_FULL = "disk_full"
    CLOCK_SET = "clock_set"
    CLIENT_LAGGED = "client_lagged"
    PREFIX_CACHE_HIT = "prefix_cache_hit"
    MIXED_HARDWARE = "mixed_hardware"
    IMPORTED = "imported"


# Only these can make a regression.
ENGINE_CAUSES = frozenset(
    {
        Cause.ENGINE_EXITED,
        Cause.ENGINE_NOT_READY,
        Cause.CACHE_TOO_SMALL,
        Cause.REQUEST_FAILED,
        Cause.TIMED_OUT,
    }
)
_ACCESS_REFUSED_STATUSES = (401, 403, 429)  # our key, or our quota


def cause_of_status(http_status: int) -> Cause:
    return Cause.ACCESS_REFUSED if http_status in _ACCESS_REFUSED_STATUSES else Cause.REQUEST_FAILED


class Failure(Struct, frozen=True):
    cause: Cause
    reason: str
    http_status: int | None = None


class LaunchError(Exception):
    """An engine could not be installed, started or kept alive. The message is its cells' reason."""

    def __init__(self, reason: str, cause: Cause = Cause.SETUP) -> None:
        super().__init__(reason)
        self.failure = Failure(cause, reason)
