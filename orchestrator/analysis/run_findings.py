"""Findings about the load and the measurement. Each function's name is the finding's id."""

from msgspec import Struct

from orchestrator.analysis.kv_findings import kv_bound
from orchestrator.analysis.subject import Finding, Subject
from orchestrator.records.failure import Cause
from orchestrator.records.result import CellResult

FAR = 3  # times
NOTICEABLE_MS = 1000
IDLE_S = 3
KEEPS_UP = 0.8  # of the throughput that the arrivals allow


class _OpenLoop(Struct, frozen=True):
    offered_per_s: float
    served_per_s: float
    requests: int
    mean_ttft_ms: float


def _open_loop(result: CellResult) -> _OpenLoop | None:
    """Other tools may cap the requests in flight as well, and then a queue does not show."""
    if not isinstance(result.rate, int | float) or result.concurrency:
        return None
    if not (result.request_throughput and result.requests and result.mean_ttft_ms):
        return None
    served_per_s = result.request_throughput / result.turns  # a rate is of conversations
    return _OpenLoop(result.rate, served_per_s, result.requests, result.mean_ttft_ms)


def overloaded(cell: Subject) -> Finding:
    if cell.result.trace:
        return _overloaded_by_trace(cell.result)
    load = _open_loop(cell.result)
    if not load:
        return None
    has_queue, queue = _queue(cell.result, load)
    if not has_queue and load.served_per_s >= KEEPS_UP * _allowed_per_s(cell.result, load):
        return None
    mean_ttft = f"mean {_seconds(load.mean_ttft_ms)}"
    if cell.baseline and cell.baseline.mean_ttft_ms:
        mean_ttft += f", against {_seconds(cell.baseline.mean_ttft_ms)} uncompressed"
    return (
        f"it served {load.served_per_s:.3g} of {load.offered_per_s:g} requests/s; {queue} ({mean_ttft})",
        "a lower rate, or rate=search; these latencies depend on the length of the round",
    )


def _overloaded_by_trace(result: CellResult) -> Finding:
    early_ms, late_ms = result.early_ttft_ms, result.late_ttft_ms
    if early_ms is None or late_ms is None or not _is_far_longer(late_ms, early_ms):
        return None
    return (
        f"TTFT grew from {_seconds(early_ms)} to {_seconds(late_ms)} over the trace",
        "a lower trace_speed, unless its later prompts are that much longer",
    )


def _queue(result: CellResult, load: _OpenLoop) -> tuple[bool, str]:
    """Whether one built up, and the evidence."""
    early_ms, late_ms = result.early_ttft_ms, result.late_ttft_ms
    if early_ms is None or late_ms is None:  # another tool's results, which have only means
        waiting = load.served_per_s * load.mean_ttft_ms / 1e3
        has_queue = waiting > FAR and load.mean_ttft_ms > FAR * NOTICEABLE_MS
        return has_queue, f"on average {waiting:.1f} requests were waiting for a first token"
    evidence = f"TTFT grew from {_seconds(early_ms)} to {_seconds(late_ms)} over the round"
    return _is_far_longer(late_ms, early_ms), evidence


def _allowed_per_s(result: CellResult, load: _OpenLoop) -> float:
    """The throughput that the arrivals allow. The last request still needs its own time after it arrives."""
    if result.mean_e2el_ms:
        decode_ms = result.mean_e2el_ms - load.mean_ttft_ms
    else:
        decode_ms = (result.mean_tpot_ms or 0) * (result.output_len or 0)
    own_s = (decode_ms + (result.early_ttft_ms or load.mean_ttft_ms)) / 1e3
    own_s = result.turns * own_s + (result.turns - 1) * result.think_time_s
    return load.requests / ((load.requests - 1) / load.offered_per_s + own_s)


def load_bound(cell: Subject) -> Finding:
    load = _open_loop(cell.result)
    if not load or overloaded(cell):
        return None
    return (
        f"{load.served_per_s:.3g} requests/s is just the offered {load.offered_per_s:g}",
        "compare latencies, or measure capacity with rate=null or rate=search",
    )


def cold_start_stall(cell: Subject) -> Finding:
    cold_ms, warm_ms = cell.result.cold_mean_ttft_ms, cell.result.mean_ttft_ms
    if not (cold_ms and warm_ms and _is_far_longer(cold_ms, warm_ms)):
        return None
    return (
        f"the first requests at this length waited {_seconds(cold_ms)} for a token, "
        f"later ones {_seconds(warm_ms)}",
        "warm this length up before serving, and keep the engine's compile caches",
    )


def gpu_idle_stall(cell: Subject) -> Finding:
    result = cell.result
    if (result.gpu_idle_s or 0) < IDLE_S:
        return None
    evidence = f"the GPU stood idle for {result.gpu_idle_s:.0f} s with requests open"
    if result.mean_ttft_ms and result.mean_tpot_ms:
        longest_ms = max(result.mean_ttft_ms, result.cold_mean_ttft_ms or 0)
        evidence += (
            f"; the first token took up to {_seconds(longest_ms)}, and decoding ran at "
            f"{1e3 / result.mean_tpot_ms:.3g} tokens/s"
        )
    return evidence, "look in engine.log for compilation or tuning, and for other work on the CPU"


def length_cliff(cell: Subject) -> Finding:
    """Prefill time is convex in the length: under its neighbours' chord, and at most quadratic."""
    if not cell.shorter:
        return None
    length, ttft_ms = _length_and_ttft_ms(cell.result)
    shorter_length, shorter_ms = _length_and_ttft_ms(cell.shorter)
    most_ms = shorter_ms * (length / shorter_length) ** 2
    if cell.longer:
        longer_length, longer_ms = _length_and_ttft_ms(cell.longer)
        along = (length - shorter_length) / (longer_length - shorter_length)
        most_ms = min(most_ms, shorter_ms + along * (longer_ms - shorter_ms))
    if not _is_far_longer(ttft_ms, most_ms) or kv_bound(cell) or overloaded(cell):
        return None
    return (
        f"warm TTFT is {_seconds(ttft_ms)}, where the lengths beside it suggest at most {_seconds(most_ms)}",
        "nearby lengths to find the edges, then another attention kernel or prefill chunk size",
    )


def _length_and_ttft_ms(result: CellResult) -> tuple[int, float]:
    assert result.input_len and result.mean_ttft_ms, "only such cells have neighbours"
    return result.input_len, result.mean_ttft_ms


def profiler_on(cell: Subject) -> Finding:
    if not cell.result.profiler:
        return None
    return (
        f"the engine ran with {cell.result.profiler}, which can slow it many times over",
        "remove it before you publish these figures",
    )


def prefix_cache_hit(cell: Subject) -> Finding:
    if cell.result.cause != Cause.PREFIX_CACHE_HIT:
        return None
    return (
        str(cell.result.reason),
        "keep other clients off the server, turn its prefix cache off, or declare workload.prefix_ratio",
    )


def client_bound(cell: Subject) -> Finding:
    if cell.result.cause != Cause.CLIENT_LAGGED:
        return None
    return str(cell.result.reason), "more ray.cores_per_gpu, less other work on the node, or fewer streams"


def _is_far_longer(time_ms: float, than_ms: float) -> bool:
    return time_ms > FAR * than_ms and time_ms - than_ms > NOTICEABLE_MS


def _seconds(time_ms: float) -> str:
    return f"{time_ms / 1e3:.3g} s"
