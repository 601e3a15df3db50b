"""Searches for the highest arrival rate, or the most users, at which enough requests meet their limits."""

import math
from collections.abc import Sequence

from msgspec import Struct

PRECISION = 1.05
LIGHTEST_LOAD = 0.25  # mean requests in flight; below this, a lower rate cannot make them faster
FIRST_USERS, MOST_USERS = 8, 1024


class Trial(Struct, frozen=True):
    rate: float  # or the users
    passed: bool
    mean_e2el_s: float


def next_rate(capacity: float, trials: Sequence[Trial]) -> float | None:
    """None ends the search. `capacity` is the throughput with all requests at once: a short round can
    pass above it, but only because it ends before its queue has grown."""
    if not trials:
        return capacity
    passed, failed = best_rate(trials), _lowest_failed_rate(trials)
    if failed is None:
        return None
    if passed is None:
        return failed / 2 if failed * trials[-1].mean_e2el_s > LIGHTEST_LOAD else None
    if failed / passed > PRECISION:
        return math.sqrt(passed * failed)
    return None if _is_confirmed(failed, trials) else failed


def next_users(most: int, trials: Sequence[Trial]) -> int | None:
    """It doubles or halves, and then bisects. None ends the search."""
    if not trials:
        return min(FIRST_USERS, most)
    passed, failed = int(best_rate(trials) or 0), int(_lowest_failed_rate(trials) or 0)
    if not failed:
        return min(2 * passed, most) if passed < most else None
    if failed > max(passed + 1, PRECISION * passed):
        return (passed + failed) // 2
    return None if _is_confirmed(failed, trials) else failed


def _is_confirmed(failed: float, trials: Sequence[Trial]) -> bool:
    """The answer rests on this failure, which a passing disturbance may have caused."""
    return sum(trial.rate == failed for trial in trials) > 1


def _lowest_failed_rate(trials: Sequence[Trial]) -> float | None:
    passed = best_rate(trials) or 0
    return min((trial.rate for trial in trials if trial.rate > passed), default=None)


def best_rate(trials: Sequence[Trial]) -> float | None:
    return max((trial.rate for trial in trials if trial.passed), default=None)


def caveat_on_users(trials: Sequence[Trial]) -> str | None:
    if not trials:
        return "no users were searched for, as streams that were held back cannot show that a limit is met"
    if best_rate(trials) is None:
        return "not even one user met the limits"
    if _lowest_failed_rate(trials) is None:
        return f"the limits held up to {best_rate(trials):.0f} users, the most that workload.requests allows"
    return None


def caveat(trials: Sequence[Trial]) -> str | None:
    if not trials:
        return "no rate was searched for, as streams that were held back cannot show that a limit is met"
    if best_rate(trials) is None:
        return f"no rate met the limits, down to {trials[-1].rate:.3g} requests/s"
    if _lowest_failed_rate(trials) is None:
        return "the limits held up to the throughput with all requests at once; more requests may raise it"
    return None
