"""What differed between the two sides of a regression, likeliest cause first. It proves no cause."""

from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from os.path import commonprefix

from orchestrator.analysis.identity import known_to_differ
from orchestrator.analysis.setups import ENGINE_SETTINGS, KERNELS
from orchestrator.records.result import ACCEPTANCE_LENGTH, ACCEPTANCE_RATE, CellResult, fields_of
from orchestrator.records.sweep import SetupDescription

MOST_IN_A_SECTION = 8
MOST_CHARS = 200
MOVED = 0.03
# Packages with kernels or on the request path come before the rest.
_SUSPECTS = (
    "flash",
    "kernel",
    "torch",
    "triton",
    "xformers",
    "nvidia",
    "cuda",
    "vllm",
    "sglang",
    "transformers",
    "numpy",
)


def what_differed(base: CellResult, new: CellResult, setups: Mapping[str, SetupDescription]) -> list[str]:
    before, after = setups.get(base.setup_id or "", {}), setups.get(new.setup_id or "", {})
    sections = {name: _section(name, before[name], after[name]) for name in before if name in after}
    kernels = sections.pop(KERNELS, None)
    lines = [
        *_speculation(base, new),
        *_facts(base, new, CellResult.attention_backend, CellResult.kv_cache_dtype),
        kernels,
        *_facts(base, new, CellResult.kv_capacity_tokens),
        f"profiler: {base.profiler} -> {new.profiler}" if base.profiler != new.profiler else None,
        *sections.values(),
        *_facts(base, new, CellResult.backend_version),
        _phases(base, new),
        *moved_kernels(base.kernel_shares, new.kernel_shares),
    ]
    return [line for line in lines if line]


def _facts(base: CellResult, new: CellResult, *attributes: object) -> Iterator[str]:
    for field in known_to_differ(base, new, fields_of(*attributes)):
        yield f"{field.name}: {field.of(base)} -> {field.of(new)}"


def _speculation(base: CellResult, new: CellResult) -> Iterator[str]:
    if base.speculation != new.speculation:
        yield f"speculation: {base.speculation or 'none'} -> {new.speculation or 'none'}"
    for field in known_to_differ(base, new, (ACCEPTANCE_LENGTH, ACCEPTANCE_RATE)):
        before, after = field.of(base), field.of(new)
        if abs(after - before) > MOVED * before:
            yield f"{field.name}: {before:.3g} -> {after:.3g}"


def _section(title: str, before: dict[str, str], after: dict[str, str]) -> str | None:
    # A new release adds and drops settings by the dozen; one that both have, and that changed, tells more.
    names = before.keys() & after.keys() if title == ENGINE_SETTINGS else before.keys() | after.keys()
    changed = sorted((name for name in names if before.get(name) != after.get(name)), key=likeliest_first)
    shown = [
        f"{name} {_change(before.get(name, 'unset'), after.get(name, 'unset'))}"
        for name in changed[:MOST_IN_A_SECTION]
    ]
    more = f"; and {len(changed) - len(shown)} more" if len(changed) > len(shown) else ""
    return f"{title}: {'; '.join(shown)}{more}" if changed else None


def _change(before: str, after: str) -> str:
    """Of long values, only the words that differ, after the one before them."""
    if max(len(before), len(after)) <= MOST_CHARS:
        return f"{before} -> {after}"
    old, new = before.split(), after.split()
    changes = []
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(1):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        old_text, new_text = " ".join(old[old_start:old_end]), " ".join(new[new_start:new_end])
        skipped_chars = max(0, len(commonprefix([old_text, new_text])) - MOST_CHARS // 2)  # noqa: RUF071
        changes.append(
            " -> ".join(f"... {text[skipped_chars:][:MOST_CHARS]}" for text in (old_text, new_text))
        )
    return " and ".join(changes[:MOST_IN_A_SECTION])


def likeliest_first(name: str) -> tuple[int, str]:
    ranks = (rank for rank, part in enumerate(_SUSPECTS) if part in name)
    return next(ranks, len(_SUSPECTS)), name


def _phases(base: CellResult, new: CellResult) -> str | None:
    """Splits the change in a request's mean time."""
    knows_queue = base.mean_queue_ms is not None and new.mean_queue_ms is not None
    before, after = _phases_ms(base, knows_queue), _phases_ms(new, knows_queue)
    if not (before and after):
        return None
    order = sorted(before, key=lambda phase: -abs(after[phase] - before[phase]))
    figures = ", ".join(f"{phase} {before[phase]:,.1f} -> {after[phase]:,.1f} ms" for phase in order)
    most = order[0]
    has_moved = abs(after[most] - before[most]) > MOVED * before[most]
    summary = f"{most} moved most" if has_moved else "no phase moved"
    return f"{summary}: {figures} for each request"


def _phases_ms(result: CellResult, knows_queue: bool) -> dict[str, float]:
    if not (result.mean_ttft_ms and result.mean_e2el_ms):
        return {}
    decode_ms = result.mean_e2el_ms - result.mean_ttft_ms
    if not knows_queue:
        return {"prefill or queueing": result.mean_ttft_ms, "decode": decode_ms}
    queue_ms = result.mean_queue_ms or 0.0
    return {"queueing": queue_ms, "prefill": max(0, result.mean_ttft_ms - queue_ms), "decode": decode_ms}


def moved_kernels(before: dict[str, float], after: dict[str, float]) -> Iterator[str]:
    if before and after:
        names = sorted(
            before.keys() | after.keys(), key=lambda name: -abs(after.get(name, 0) - before.get(name, 0))
        )
        shares = (f"{name} {before.get(name, 0):.1%} -> {after.get(name, 0):.1%}" for name in names[:5])
        yield f"share of kernel time: {'; '.join(shares)}"
