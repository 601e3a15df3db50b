"""A cell as users see it. Results are stored, so fields may only be added. None is what was not measured."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from orchestrator.records.config import latency_limits_ms
from orchestrator.records.failure import ENGINE_CAUSES, Cause
from orchestrator.records.field import Field, Ids, Json, Number, Param, Rule, Text, declared_fields
from orchestrator.records.method import BOUND

Status = Literal["planned", "ok", "invalid", "failed", "skipped"]
RecallMode = Literal["known", "unknown"]  # the question, when the prompt is compressed
NEAR_MISS = 0.15  # of the requests: a cell that lacks no more may have missed its limits by chance


def _higher(threshold_pct: float, noise_pct: float) -> Rule:
    return Rule(higher_is_better=True, threshold_pct=threshold_pct, noise_pct=noise_pct)


def _lower(threshold_pct: float, noise_pct: float) -> Rule:
    return Rule(higher_is_better=False, threshold_pct=threshold_pct, noise_pct=noise_pct)


_THROUGHPUT = _higher(threshold_pct=3, noise_pct=5)
_MEAN_TIME = _lower(threshold_pct=5, noise_pct=5)


class Score(Struct, frozen=True, array_like=True):
    value: float
    error: float | None  # the standard error over the items, if the task gives one

    def __format__(self, form: str) -> str:
        value = format(self.value, form)
        return value if self.error is None else f"{value} ± {self.error:.2g}"


class EarlierNoise(Struct, frozen=True, array_like=True):
    """Standard deviations of one cell's metric, in earlier sweeps with the same packages and settings."""

    launches_pct: float
    freedom: int  # the degrees of freedom behind that
    sweeps_pct: float  # between the means of those sweeps; 0 if there was only one


class KvFit(Struct, frozen=True, kw_only=True):
    """A cell's arithmetic. `plain` means without compression."""

    compression_rate: Annotated[
        float | None,
        Number(
            "Compression rate", "x", meaning="By arithmetic. Null if the layout is unknown.", heading="rate"
        ),
    ] = None
    kv_bytes_per_token: Annotated[
        float | None, Number("KV size", "bytes/token", heading="KV\nbytes/token")
    ] = None
    kv_plain_gpu_bytes_per_token: Annotated[
        float | None, Number("Uncompressed KV size on each GPU", "bytes/token")
    ] = None
    kv_elements_per_layer: Annotated[int | None, Number("KV elements for each token and layer")] = None
    kv_plain_elements_per_layer: Annotated[int | None, Number("The same without compression")] = None
    batch: Annotated[int | None, Number("Sequences that run at once", heading="batch")] = None
    kv_kept_tokens: Annotated[int | None, Number("Prompt that eviction keeps", "tokens")] = None
    kv_demand_tokens: Annotated[int | None, Number("Cache that the batch needs", "tokens")] = None
    kv_plain_demand_tokens: Annotated[int | None, Number("The same without compression", "tokens")] = None
    kv_capacity_planned_tokens: Annotated[
        int | None, Number("KV capacity by arithmetic", "tokens", heading="capacity\ntokens")
    ] = None
    kv_plain_capacity_planned_tokens: Annotated[
        int | None, Number("The same without compression", "tokens")
    ] = None
    max_fitting_input_len: Annotated[
        int | None, Number("Longest input that fits", "tokens", heading="fits up to\ninput tokens")
    ] = None
    kv_plain_is_fp8: Annotated[
        bool | None, Json("The cache is fp8 even without compression", is_optional=True)
    ] = None
    kv_capacity_is_nominal: Annotated[
        bool | None,
        Json(
            "The engine's KV capacity is nominal",
            meaning="Releases count windows and recurrent states differently, so it is not judged.",
            is_optional=True,
        ),
    ] = None


class CellResult(KvFit, frozen=True, kw_only=True):
    model: Annotated[str | None, Param("Model", heading="model")] = None
    backend: Annotated[str, Param("Backend", heading="backend")]
    input_len: Annotated[int | None, Param("Input length", "tokens", heading="input\ntokens")] = None
    compression: Annotated[float | int | str | None, Param("Compression, as the grid names it")] = None
    gpu_type: Annotated[str | None, Param("GPU type", is_optional=True)] = None
    settings: Annotated[
        dict[str, Any] | None,
        Param(
            "Its values on the axes of settings",
            meaning="Exported each by its own name: `args.NAME`, `env.NAME`, `tensor_parallel`, `kv_budget`.",
            is_optional=True,
        ),
    ] = None
    # The rest of the workload. The results of other tools have only some of it.
    output_len: Annotated[int | None, Param("Output length", "tokens")] = None
    requests: Annotated[int | None, Param("Requests in a round")] = None
    concurrency: Annotated[int | str | None, Param("Requests in flight")] = None
    steady_state: Annotated[bool, Param("Rounds are measured without their first and last wave")] = False
    rate: Annotated[float | str | None, Param("Arrival rate", "requests/s")] = None
    burstiness: Annotated[float | str | None, Param("Burstiness")] = None
    trace: Annotated[str | None, Param("Trace file")] = None
    trace_speed: Annotated[float | None, Param("Speed of the replay", "x")] = None
    prompts: Annotated[str | None, Param("Prompt file")] = None
    max_input_len: Annotated[int | None, Param("Longest input taken from a file", "tokens")] = None
    keep_prefixes: Annotated[bool | None, Param("Prompts keep their shared prefixes")] = None
    input_range_ratio: Annotated[float | None, Param("Spread of input lengths", "share")] = None
    output_range_ratio: Annotated[float | None, Param("Spread of output lengths", "share")] = None
    prefix_ratio: Annotated[float | None, Param("Shared prefix", "share")] = None
    prefixes: Annotated[int | None, Param("Distinct prefixes")] = None
    turns: Annotated[int, Param("Turns of each conversation")] = 1
    later_input_len: Annotated[int | None, Param("New input in each later turn", "tokens")] = None
    think_time_s: Annotated[float, Param("Pause before each later turn", "s")] = 0.0
    images: Annotated[int, Param("Synthetic images in each request")] = 0
    image_size: Annotated[str | None, Param("Their width and height", "pixels")] = None
    api: Annotated[str | None, Param("API")] = None
    text_prompts: Annotated[bool | None, Param("Prompts are text, not token ids")] = None
    # MLflow cuts a long param short, which leaves only text.
    extra_body: Annotated[dict[str, Any] | str | None, Param("Further request fields")] = None
    max_ttft_ms: Annotated[float | None, Param("Limit on TTFT", "ms")] = None
    max_tpot_ms: Annotated[float | None, Param("Limit on TPOT", "ms")] = None
    max_e2el_ms: Annotated[float | None, Param("Limit on E2EL", "ms")] = None
    min_attainment: Annotated[float | None, Param("Least attainment", "share")] = None
    file_digest: Annotated[str | None, Param("Digest of the requests taken from a file")] = None
    request_len: Annotated[
        int | None,
        Param(
            "Input and output together",
            "tokens",
            meaning="Only in imported results that give no lengths.",
            is_optional=True,
        ),
    ] = None
    client: Annotated[
        str | None, Param("Kind of imported result", meaning="`serving` or `offline`.", is_optional=True)
    ] = None
    dummy_weights: Annotated[bool | None, Param("Weights are random")] = None
    kv_budget_bytes: Annotated[int | None, Param("KV budget of each GPU", "bytes")] = None
    tensor_parallel: Annotated[int | None, Param("Tensor parallelism")] = None
    gpus: Annotated[int | None, Param("GPUs")] = None

    status: Annotated[
        Status, Text("Status", meaning="`planned`, `ok`, `invalid`, `failed` or `skipped`.", heading="status")
    ] = "planned"
    cause: Annotated[Cause | None, Text("Cause", meaning="One of the [causes](faults.md#causes).")] = None
    reason: Annotated[str | None, Text("The cause in words")] = None
    note: Annotated[str | None, Text("A caveat on an `ok` cell")] = None
    findings: Annotated[list[str], Ids("Findings", meaning="A list of [ids](findings.md).")] = []
    finding_details: Annotated[dict[str, str], Json("The text of each finding")] = {}
    compression_method: Annotated[
        str | None, Text("Compression method", meaning="What the axis came to.", heading="KV")
    ] = None
    compression_kind: Annotated[str | None, Text("Kind of that method")] = None
    evicts: Annotated[bool, Json("The method shortens each sequence, and leaves the capacity")] = False
    is_reference: Annotated[
        bool, Json("The backend is no serving engine", meaning="Its speed is never ranked against one's.")
    ] = False
    has_experts: Annotated[bool, Json("The model is a mixture of experts")] = False
    backend_version: Annotated[str | None, Text("Version that the engine reports")] = None
    commit: Annotated[str | None, Text("The engine's commit", meaning="Null for a release or a wheel.")] = (
        None
    )
    uncommitted_changes: Annotated[
        str | None, Text("Digest of a checkout's uncommitted changes", meaning="Null if it has none.")
    ] = None
    attention_backend: Annotated[
        str | None, Text("Attention kernel", meaning="vLLM on a CPU names none.")
    ] = None
    kv_cache_dtype: Annotated[str | None, Text("KV data type")] = None
    speculation: Annotated[
        str | None, Text("How the engine speculates", meaning="Null if it is not known to.")
    ] = None
    hardware: Annotated[str | None, Text("The GPUs, or else the CPU", heading="hardware")] = None
    device: Annotated[str | None, Text("The name of one of them")] = None
    weights: Annotated[str | None, Text("Revision of the weights")] = None
    setup_id: Annotated[str | None, Text("Id of the packages and settings")] = None
    sweep_id: Annotated[str | None, Text("The sweep that measured it")] = None
    profiler: Annotated[str | None, Text("Sign of a profiler")] = None
    prompt_format: Annotated[str | None, Text("Token ids, or text")] = None
    dataset: Annotated[str | None, Text("The dataset that an imported result names", is_optional=True)] = None
    completed: Annotated[
        int | None, Number("Requests that succeeded", meaning="Over all measured rounds.")
    ] = None
    failed: Annotated[int | None, Number("Requests that failed")] = None
    rounds: Annotated[int | None, Number("Measured rounds")] = None
    discarded_rounds: Annotated[
        int | None, Number("Rounds that were sent again because the client lagged")
    ] = None
    resent_requests: Annotated[
        int | None, Number("Requests that were sent again after their connection closed")
    ] = None
    launches: Annotated[int | None, Number("Launches", "count")] = None
    retries: Annotated[int | None, Number("Launches whose first attempt was lost")] = None
    interim_checks: Annotated[int | None, Number("Points at which a comparison could have stopped")] = (
        msgspec.field(name="looks", default=None)
    )

    output_throughput: Annotated[
        float | None, Number("Output throughput", "tokens/s", heading="output\ntokens/s", rule=_THROUGHPUT)
    ] = None
    request_throughput: Annotated[
        float | None, Number("Request throughput", "requests/s", rule=_THROUGHPUT)
    ] = None
    total_token_throughput: Annotated[float | None, Number("Input and output throughput", "tokens/s")] = None
    mean_ttft_ms: Annotated[
        float | None,
        Number("Mean TTFT", "ms", rule=_lower(threshold_pct=12, noise_pct=15), heading="mean TTFT\nms"),
    ] = None
    median_ttft_ms: Annotated[float | None, Number("Median TTFT", "ms")] = None
    p90_ttft_ms: Annotated[float | None, Number("p90 TTFT", "ms")] = None
    p99_ttft_ms: Annotated[
        float | None, Number("p99 TTFT", "ms", rule=_lower(threshold_pct=15, noise_pct=15))
    ] = None
    mean_tpot_ms: Annotated[
        float | None, Number("Mean TPOT", "ms", rule=_MEAN_TIME, heading="mean TPOT\nms")
    ] = None
    median_tpot_ms: Annotated[float | None, Number("Median TPOT", "ms")] = None
    p90_tpot_ms: Annotated[float | None, Number("p90 TPOT", "ms")] = None
    p99_tpot_ms: Annotated[
        float | None, Number("p99 TPOT", "ms", rule=_lower(threshold_pct=8, noise_pct=8))
    ] = None
    mean_itl_ms: Annotated[float | None, Number("Mean ITL", "ms")] = None
    median_itl_ms: Annotated[float | None, Number("Median ITL", "ms")] = None
    p90_itl_ms: Annotated[float | None, Number("p90 ITL", "ms")] = None
    p99_itl_ms: Annotated[float | None, Number("p99 ITL", "ms")] = None
    mean_e2el_ms: Annotated[float | None, Number("Mean E2EL", "ms", rule=_MEAN_TIME)] = None
    median_e2el_ms: Annotated[float | None, Number("Median E2EL", "ms")] = None
    p90_e2el_ms: Annotated[float | None, Number("p90 E2EL", "ms")] = None
    p99_e2el_ms: Annotated[float | None, Number("p99 E2EL", "ms")] = None
    thin_percentiles: Annotated[list[str], Ids("Percentiles that rest on too few samples")] = []
    request_goodput: Annotated[
        float | None, Number("Goodput", "requests/s", heading="goodput\nrequests/s")
    ] = None
    attainment: Annotated[float | None, Number("Requests within the limits", "share")] = None
    max_rate: Annotated[
        float | None,
        Number(
            "Highest rate",
            "requests/s",
            heading="max rate\nrequests/s",
            rule=_higher(threshold_pct=10, noise_pct=8),
        ),
    ] = None
    max_users: Annotated[
        float | None,
        Number(
            "Most requests in flight",
            "users",
            meaning="Of a `concurrency: search`.",
            heading="max\nusers",
            rule=_higher(threshold_pct=10, noise_pct=8),
        ),
    ] = None
    output_throughput_per_gpu: Annotated[
        float | None,
        Number("Output per GPU", "tokens/s", meaning="Null without a GPU.", heading="per GPU\ntokens/s"),
    ] = None
    output_throughput_per_user: Annotated[
        float | None,
        Number(
            "Output per user", "tokens/s", meaning="One over the mean TPOT.", heading="per user\ntokens/s"
        ),
    ] = None
    joules_per_output_token: Annotated[
        float | None,
        Number(
            "Energy per output token",
            "J",
            meaning="The GPUs' mean power over the throughput.",
            heading="energy\nJ/token",
        ),
    ] = None
    cost_per_million_output_tokens: Annotated[
        float | None,
        Number(
            "Cost per million output tokens",
            meaning="By `gpu_hour_price`, in its currency.",
            heading="cost per\n1M tokens",
        ),
    ] = None
    best: Annotated[bool, Json("The answer recommends it")] = False
    pareto: Annotated[
        bool, Json("On the Pareto front", meaning="No alternative gives more both per GPU and per user.")
    ] = False
    serve_command: Annotated[
        str | None,
        Text("The engine's command line", meaning="For a cell that is one of several alternatives."),
    ] = None
    mean_input_tokens: Annotated[float | None, Number("Mean input, as the server counts it", "tokens")] = None
    image_tokens: Annotated[
        int | None, Number("Input that synthetic images take", "tokens", heading="image\ntokens")
    ] = None
    by_turn: Annotated[
        dict[str, list[float]],
        Json("Figures by turn", meaning="The mean input, TTFT, TPOT and E2EL, and the hit ratios."),
    ] = {}
    mean_output_tokens: Annotated[float | None, Number("Mean output, as the server counts it", "tokens")] = (
        None
    )
    mean_queue_ms: Annotated[float | None, Number("Mean wait in the engine", "ms")] = None
    early_ttft_ms: Annotated[float | None, Number("Mean TTFT of the first quarter of arrivals", "ms")] = None
    late_ttft_ms: Annotated[float | None, Number("Mean TTFT of the last quarter of arrivals", "ms")] = None
    cold_output_throughput: Annotated[
        float | None, Number("Output throughput of the first warm-up", "tokens/s")
    ] = None
    cold_mean_ttft_ms: Annotated[float | None, Number("Mean TTFT of the first warm-up", "ms")] = None
    mean_dispatch_lag_ms: Annotated[float | None, Number("The client's mean lag in sending", "ms")] = None
    max_dispatch_lag_ms: Annotated[float | None, Number("The client's longest lag in sending", "ms")] = None
    mean_read_lag_ms: Annotated[float | None, Number("The client's mean lag in reading", "ms")] = None
    start: Annotated[
        str | None,
        Text("How its launches started", meaning="`fork`, `plain` or `fork+plain`."),
    ] = None
    alternation: Annotated[
        str | None,
        Text("What took turns", meaning="`rounds`, if the engines that are compared were up together."),
    ] = None
    ready_s: Annotated[
        float | None,
        Number("Our wait for a launch", "s", meaning="Until the first generation."),
    ] = None
    startup_s: Annotated[
        float | None,
        Number(
            "Start-up",
            "s",
            meaning="Of a plain start, until the first generation. A cold one counts only if alone.",
            rule=_lower(threshold_pct=20, noise_pct=15),
        ),
    ] = None
    cell_s: Annotated[float | None, Number("One launch's warm-up, rounds and quality checks", "s")] = None
    per_launch: Annotated[dict[str, list[float]], Json("Each launch's own figures")] = {}
    by_round: Annotated[
        dict[str, list[float]], Json("Mean latencies of each round, in the most uneven launch", "ms")
    ] = {}
    buffered_share: Annotated[
        float | None, Number("Requests whose first tokens arrived in one piece", "share")
    ] = None
    round_error_pct: Annotated[
        dict[str, float], Json("A single launch's standard errors over its rounds", "%")
    ] = {}
    earlier_noise: Annotated[
        dict[str, dict[str, EarlierNoise]],
        Json(
            "Noise in earlier sweeps",
            "%",
            meaning="By hardware and metric: between launches, its degrees of freedom, and between sweeps.",
        ),
    ] = {}

    kv_capacity_tokens: Annotated[
        int | None,
        Number(
            "KV capacity",
            "tokens",
            meaning="What the engine reports; the least over launches.",
            rule=_higher(threshold_pct=2, noise_pct=0.3),
        ),
    ] = None
    compression_rate_observed: Annotated[
        float | None,
        Number(
            "Rate observed",
            "x",
            meaning="Against the uncompressed cell: by the bytes of a prompt, or else by capacity.",
            heading="rate\nobserved",
        ),
    ] = None
    kv_prompt_bytes: Annotated[
        int | None, Number("Cache of one prompt", "bytes", meaning="Where the server reports it.")
    ] = None
    kv_window_tokens: Annotated[int | None, Number("The engine's sliding window", "tokens")] = None
    kv_usage_peak: Annotated[float | None, Number("Peak KV usage", "share", heading="KV peak\n%")] = None
    kv_usage_mean: Annotated[float | None, Number("Mean KV usage", "share")] = None
    running_peak: Annotated[float | None, Number("Most requests running")] = None
    running_mean: Annotated[float | None, Number("Mean requests running")] = None
    waiting_peak: Annotated[float | None, Number("Most requests waiting")] = None
    waiting_mean: Annotated[float | None, Number("Mean requests waiting")] = None
    preemptions: Annotated[int | None, Number("Preemptions", heading="preemptions")] = None
    prefix_cache_hit_tokens: Annotated[int | None, Number("Prefix cache hits", "tokens")] = None
    prefix_cache_hit_ratio: Annotated[
        float | None, Number("Prefix cache hits", "share", heading="cache hits\n%")
    ] = None
    prefix_cache_hit_ratio_expected: Annotated[
        float | None,
        Number(
            "Hits expected",
            "share",
            meaning="If the cache kept every conversation's history.",
            heading="expected\n%",
        ),
    ] = None
    offloaded_cache_hit_ratio: Annotated[
        float | None,
        Number(
            "Hits in an offloaded cache",
            "share",
            meaning="Of the input. They count among the prefix cache's hits too.",
            heading="offloaded\n%",
        ),
    ] = None

    acceptance_rate: Annotated[
        float | None,
        Number(
            "Acceptance rate",
            "share",
            meaning="Of the drafted tokens, in [speculation](speculation.md).",
            heading="accepted\n%",
            rule=_higher(threshold_pct=5, noise_pct=5),
        ),
    ] = None
    acceptance_length: Annotated[
        float | None,
        Number(
            "Acceptance length",
            "tokens",
            meaning="What a step with a draft yields: the accepted tokens, and one more.",
            heading="acceptance\nlength",
            rule=_higher(threshold_pct=3, noise_pct=3),
        ),
    ] = None
    tokens_per_draft: Annotated[int | None, Number("Most tokens in a draft", "tokens")] = None

    gpu_utilization_mean: Annotated[float | None, Number("Mean GPU utilization", "share")] = None
    gpu_throttled_mean: Annotated[float | None, Number("GPUs slowed by power or heat", "share")] = None
    gpu_memory_bytes_peak: Annotated[float | None, Number("Peak memory of the launch's GPUs", "bytes")] = None
    gpu_power_w_mean: Annotated[float | None, Number("Mean power of the launch's GPUs", "W")] = None
    gpu_sm_clock_mhz_mean: Annotated[float | None, Number("Mean SM clock", "MHz")] = None
    gpu_memory_clock_mhz_mean: Annotated[float | None, Number("Mean memory clock", "MHz")] = None
    gpu_idle_s: Annotated[float | None, Number("Longest idle stretch with requests open", "s")] = None
    kernel_shares: Annotated[dict[str, float], Json("Time in each kernel, from a profile", "share")] = {}

    quality: Annotated[str | None, Text("Whether quality was measured")] = None
    retrieval_accuracy: Annotated[float | None, Number("Recall", "share", heading="recall\nshare")] = None
    retrieval_accuracy_question_unknown: Annotated[
        float | None,
        Number(
            "Recall, question unknown",
            "share",
            meaning="The question comes after the prompt is compressed.",
            heading="question\nunknown",
        ),
    ] = None
    recall_items: Annotated[int | None, Number("Items asked", "count", heading="items")] = None
    recall_by_task: Annotated[dict[str, float], Json("Recall in each task", "share")] = {}
    recall_marks: Annotated[
        dict[RecallMode, str], Json("Each item's mark", meaning="1 is right, 0 wrong, and - not asked.")
    ] = {}
    probability_drift: Annotated[
        float | None,
        Number(
            "Drift of token probabilities",
            "share",
            meaning="The probability that moved, against the uncompressed cell, at a mean token.",
            heading="drift\nshare",
        ),
    ] = None
    greedy_agreement: Annotated[
        float | None, Number("Agreement with uncompressed answers", "share", heading="agreement\nshare")
    ] = None
    probe_answers: Annotated[list[str], Json("The first answers of the recall suite")] = []
    eval_scores: Annotated[dict[str, Score], Json("lm-eval's scores, each with its standard error")] = {}

    @property
    def real_capacity_tokens(self) -> int | None:
        """As the engine reported it, where that can be held against a demand."""
        return None if self.kv_capacity_is_nominal else self.kv_capacity_tokens

    @property
    def is_imported(self) -> bool:
        return self.client is not None

    @property
    def is_bound(self) -> bool:
        return self.compression_kind == BOUND

    @property
    def can_be_served(self) -> bool:
        """Its speed is one that a deployment could have."""
        return not (self.is_reference or self.is_bound)

    @property
    def is_broken(self) -> bool:
        return self.status in ("failed", "invalid")

    @property
    def fails_through_the_engine(self) -> bool:
        return self.cause in ENGINE_CAUSES

    @property
    def is_fine(self) -> bool:
        return self.status in ("ok", "skipped")

    @property
    def launch_group(self) -> tuple[str | None, ...]:
        """Cells with the same one were measured in the same launches."""
        settings = self.settings and repr(self.settings)
        return (
            self.sweep_id,
            self.model,
            self.backend,
            self.compression_method,
            self.hardware,
            settings or None,
        )

    @property
    def limits_ms(self) -> dict[str, float]:
        return latency_limits_ms(self.max_ttft_ms, self.max_tpot_ms, self.max_e2el_ms)

    @property
    def searched_for(self) -> "Field | None":
        """The figure that its search of a load finds."""
        if self.rate == "search":
            return MAX_RATE
        return MAX_USERS if self.concurrency == "search" else None

    @property
    def meets_limits(self) -> bool:
        if self.status != "ok" or not self.limits_ms:
            return self.status == "ok"
        least = self.min_attainment or 1
        if self.searched_for:  # it ends at the edge of the limits, so its last rounds may fall a little short
            return bool(self.searched_for.of(self)) and (self.attainment or 0) >= least - NEAR_MISS
        return (self.attainment or 0) >= least

    @property
    def backend_family(self) -> str:
        """The backend's name without its version."""
        return self.backend.partition("@")[0]


FIELDS = declared_fields(CellResult)
RULES = {name: field.about.rule for name, field in FIELDS.items() if field.about.rule}
_BY_ATTRIBUTE = {field.attribute: field for field in FIELDS.values()}


def field_of(attribute: Any) -> Field:
    """Takes `CellResult.NAME`, so that mypy checks the name."""
    return _BY_ATTRIBUTE[attribute.__name__]


def fields_of(*attributes: Any) -> tuple[Field, ...]:
    return tuple(map(field_of, attributes))


@cache
def setting_field(name: str) -> Field:
    """One axis of settings, such as `args.max_num_seqs`."""
    return Field(name, SETTINGS.attribute, Param(name), is_count=False, key=name)


def fields_with_a_value(fields: Iterable[Field], results: Sequence[CellResult]) -> list[Field]:
    return [field for field in fields if any(field.of(result) is not None for result in results)]


# Those that several stages pass around.
MODEL = field_of(CellResult.model)
BACKEND = field_of(CellResult.backend)
INPUT_LEN = field_of(CellResult.input_len)
COMPRESSION_METHOD = field_of(CellResult.compression_method)
OUTPUT_THROUGHPUT = field_of(CellResult.output_throughput)
MEAN_E2EL = field_of(CellResult.mean_e2el_ms)
MAX_RATE = field_of(CellResult.max_rate)
MAX_USERS = field_of(CellResult.max_users)
SETTINGS = field_of(CellResult.settings)
STARTUP = field_of(CellResult.startup_s)
ACCEPTANCE_RATE = field_of(CellResult.acceptance_rate)
ACCEPTANCE_LENGTH = field_of(CellResult.acceptance_length)
RECALL = field_of(CellResult.retrieval_accuracy)
RECALLS: dict[RecallMode, Field] = {
    "known": RECALL,
    "unknown": field_of(CellResult.retrieval_accuracy_question_unknown),
}
MEAN_INPUT = field_of(CellResult.mean_input_tokens)
HITS, EXPECTED_HITS = fields_of(CellResult.prefix_cache_hit_ratio, CellResult.prefix_cache_hit_ratio_expected)
MEAN_LATENCIES = fields_of(CellResult.mean_ttft_ms, CellResult.mean_tpot_ms, CellResult.mean_e2el_ms)
