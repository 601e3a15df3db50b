"""Matches the cells of two sets of results, and says when a match cannot be compared."""

import math
from collections.abc import Sequence
from typing import Any

from orchestrator.analysis.grouping import WORKLOAD_KEYS
from orchestrator.results.fields import Row

Pair = tuple[Row | None, Row | None]  # base, new
SAME_LENGTH = 1.02  # other tools' prompts come out a few tokens off
_LENGTHS = ("input_len", "output_len", "request_len")
_AXES = ("model", "compression_method", *WORKLOAD_KEYS, "request_len", "client")


def is_imported(row: Row) -> bool:
    return "client" in row


def backend_family(row: Row) -> str:
    return str(row["backend"]).partition("@")[0]


def snapped(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Copies, in which nearly equal lengths are equal."""
    copies = [dict(row) for row in rows]
    for key in _LENGTHS:
        standard: dict[int, int] = {}
        least = 0
        for length in sorted({row[key] for row in rows if row.get(key)}):
            least = standard[length] = least if length <= least * SAME_LENGTH else length
        for row in copies:
            row[key] = standard.get(row.get(key) or 0)
    return copies


def pair_up(base: Sequence[Row], new: Sequence[Row]) -> list[Pair]:
    """By the axes on which either side varies. Whatever else differs is for `why_incomparable`."""
    base, new = (
        [row for row in side if row["status"] != "skipped" or not _is_repeat(row)] for side in (base, new)
    )
    if any(map(is_imported, [*base, *new])):
        both = snapped([*base, *new])
        base, new = both[: len(base)], both[len(base) :]
    axes = [
        key for key in _AXES if any(len({repr(row.get(key)) for row in side}) > 1 for side in (base, new))
    ]
    labels = _match_backends(base, new)
    unmatched = {repr([row["backend"], *map(row.get, axes)]): row for row in base}
    by_key, pairs = dict(unmatched), list[Pair]()
    for row in new:
        key = repr([labels.get(row["backend"]), *map(row.get, axes)])
        unmatched.pop(key, None)
        pairs.append((by_key.get(key), row))
    pairs += [(row, None) for row in unmatched.values()]
    return [pair for pair in pairs if any(row and row["status"] != "skipped" for row in pair)]


def _is_repeat(row: Row) -> bool:
    return str(row["reason"]).startswith("the same method")


def _match_backends(base: Sequence[Row], new: Sequence[Row]) -> dict[str, str]:
    """New label -> base label: the same, or else the last version of that backend, or the only one."""
    by_family = {backend_family(row): row["backend"] for row in base}
    labels, new_labels = (
        {row["backend"] for row in base},
        {row["backend"]: backend_family(row) for row in new},
    )
    if len(labels) == len(new_labels) == 1:
        return dict(zip(new_labels, labels, strict=True))
    return {
        label: label if label in labels else by_family.get(family, "") for label, family in new_labels.items()
    }


def _lengths_differ_by_rounding(base: Row, new: Row) -> bool:
    """An offline run's request length is worked out from its requests/s, which is printed to two decimals."""
    if not (base.get("request_len") and new.get("request_len")):
        return False
    rates = [row["request_throughput"] for row in (base, new)]
    slack = sum(0.005 / rate for rate in rates if rate and rate == round(rate, 2))
    return bool(abs(math.log(base["request_len"] / new["request_len"])) <= slack)


def why_incomparable(base: Row, new: Row) -> str | None:
    def differs(key: str, known: bool) -> str | None:
        ours, theirs = base.get(key), new.get(key)
        return (
            f"{key} {ours} against {theirs}"
            if ours != theirs and (known or None not in (ours, theirs))
            else None
        )

    # An imported result has only some keys, and names its model in its own way.
    imported = is_imported(base), is_imported(new)
    workload = [key for key in _AXES[1:] if key in base and key in new]
    if _lengths_differ_by_rounding(base, new):
        workload.remove("request_len")
    checks: dict[str, list[str | None]] = {
        "hardware": [differs("hardware", known=False)],
        "weights": [
            differs("dummy_weights", False),
            differs("weights", False),
            differs("model", False) if imported[0] == imported[1] else None,
        ],
        "workload": [
            differs(key, known=not any(imported) or key in ("rate", "concurrency")) for key in workload
        ],
    }
    reasons = [
        f"other {what}: {', '.join(filter(None, found))}" for what, found in checks.items() if any(found)
    ]
    return "; ".join(reasons) or None
