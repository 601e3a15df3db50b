"""The adapters, on excerpts of what real engines said."""

import json

import pytest
from helpers import RECORDINGS

from orchestrator.engines import engine_for
from orchestrator.engines.base import EngineSample
from orchestrator.worker.root_cause import root_cause
from orchestrator.worker.sampler import parse_series, wanted_lines


def recorded(name):
    engine, folder = engine_for(name.split("-")[1]), RECORDINGS / name
    page = (folder / "metrics.txt").read_bytes() if (folder / "metrics.txt").exists() else b""
    series = parse_series(wanted_lines(page, engine))

    def get_json(route):
        path = folder / f"{route[1:]}.json"
        return json.loads(path.read_text()) if path.exists() else {}

    return engine.facts(None, series, get_json, (folder / "server.log").read_text()), engine.sample(series)


@pytest.mark.parametrize(
    ("name", "version", "kernel", "dtype", "capacity"),
    [
        ("h200-vllm-bf16", "0.26.0", "FLASH_ATTN", "bfloat16", 149_792),
        ("h200-vllm-fp8", "0.26.0", "FLASH_ATTN", "fp8_e4m3", 299_584),
        ("h200-vllm-mla", "0.26.0", "FLASH_ATTN_MLA", "bfloat16", 266_304),
        ("h200-vllm-mla-triton", "0.26.0", "TRITON_MLA", "bfloat16", 266_304),
        ("h200-vllm-turboquant", None, "FLASH_ATTN+TURBOQUANT", None, 407_936),  # a log alone
        ("h200-sglang-fp8", "0.5.16", "fa3", "fp8_e4m3", 299_593),
        ("h200-sglang-mla", "0.5.16", "fa3", "bfloat16", 266_305),
        ("cpu-vllm-bf16", "0.32.0", None, "bfloat16", 46_592),
        ("cpu-sglang-bf16", "0.5.16", "torch_native", "bfloat16", 40_000),
    ],
)
def test_what_the_engine_chose_is_read(name, version, kernel, dtype, capacity):
    facts, _ = recorded(name)
    assert (facts.version, facts.attention_backend, facts.kv_cache_dtype) == (version, kernel, dtype)
    assert facts.kv_capacity_tokens == capacity


def test_load_is_read_from_both_engines_metrics():
    assert recorded("h200-vllm-fp8")[1] == EngineSample(
        kv_usage=0.6569994124873151, running=24, waiting=8, preemptions_total=0, cached_tokens_total=0
    )
    assert recorded("h200-sglang-fp8")[1] == EngineSample(
        kv_usage=0.68,
        running=23,
        waiting=7,
        preemptions_total=0,
        cached_tokens_total=1,
        offloaded_tokens_total=0,
        drafts_total=0,
        accepted_tokens_total=0,
    )
    assert recorded("h200-sglang-mla")[1].preemptions_total == 2


def test_an_unreadable_metrics_page_is_not_taken_for_zeros():
    assert engine_for("sglang").sample({}) == engine_for("vllm").sample({}) == EngineSample()


def test_tensor_parallel_ranks_are_not_counted_twice_but_replicas_add_up():
    ranks = [
        f'sglang:num_running_reqs{{dp_rank="{dp}",tp_rank="{tp + 2 * dp}"}} 5'.encode()
        for dp in (0, 1)
        for tp in (0, 1)
    ]
    assert engine_for("sglang").sample(parse_series(ranks)).running == 10


@pytest.mark.parametrize(
    ("line", "kernel"),
    [
        ("INFO [cuda.py:221] Using Flash Attention backend on V1 engine.", "Flash Attention"),
        ("INFO [cuda.py:190] Using Triton MLA backend on V1 engine.", "Triton MLA"),
        ("INFO [cuda.py:500] Using backend AttentionBackendEnum.FLASH_ATTN for vit attention", None),
    ],
)
def test_other_wordings_of_vllms_kernel(line, kernel):
    assert engine_for("vllm").facts(None, {}, lambda _: {}, line).attention_backend == kernel


def test_vllms_table_of_kernels_is_read():
    rows = [  # laid out as the source of 0.36 does it
        "layer     | count | backend                            | modules",
        "attention |    31 | TORCH_SDPA                         | visual.blocks.[0-6, 8-31].attn",
        "attention |    21 | GDN_ATTN                           | model.layers.[0-26 (21)].linear_attn",
        "attention |     6 | FLASH_ATTN                         | visual.attn, model.layers.[3, 7].attn",
        "attention |     2 | TURBOQUANT [kv_cache=turboquant_k8v4] | model.layers.[11, 15].attn",
        "linear    |     1 | unquantized [w=bfloat16]           | lm_head",
        "linear    |   112 | MarlinLinearKernel                 | model.layers.[0-27].mlp.up_proj",
    ]
    log = "".join(f"(Worker pid=7) INFO 01-02 13:10:55 [utils.py:486]   {row}\r\n" for row in rows)
    facts = engine_for("vllm").facts(None, {}, lambda _: {}, log)
    assert facts.attention_backend == "FLASH_ATTN+TURBOQUANT"
    assert facts.kernels == {"linear": "MarlinLinearKernel"}
    # A release with the table must not seem to have dropped a kernel that an older one announced.
    assert "cuda" not in recorded("h200-vllm-bf16")[0].kernels


@pytest.mark.parametrize(
    "replicas", [{"dp_size": 4}, {"dp_size": 4, "attn_dp_size": 1}, {"dp_size": 1, "attn_dp_size": 4}]
)
def test_sglangs_capacity_covers_every_replica(replicas):
    info = {"max_total_num_tokens": 1000} | replicas
    assert engine_for("sglang").facts(None, {}, lambda _: info, "").kv_capacity_tokens == 4000


def test_sglangs_own_command_line_is_not_a_setting():
    info = {"launch_command": "--port 20001", "page_size": 1}
    assert engine_for("sglang").facts(None, {}, lambda _: info, "").settings == {"page_size": 1}


def test_sglangs_kv_type_is_read_when_the_cache_is_sized_late():
    log = "KV Cache VA upper bound. dtype: torch.bfloat16, #tokens: 9000"
    facts = engine_for("sglang").facts(None, {}, lambda _: {"kv_cache_dtype": "auto"}, log)
    assert facts.kv_cache_dtype == "bfloat16"


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("vllm-too-small.log", "ValueError: To serve at least one request with the model's max seq len"),
        ("vllm-bad-flag.log", "error: unrecognized arguments: --disable-log-requests"),
    ],
)
def test_the_root_cause_is_found_above_the_last_line(log, cause):
    assert root_cause((RECORDINGS / log).read_text()).startswith(cause)


def test_a_validation_error_keeps_the_line_that_explains_it():
    log = "ValidationError: 1 validation error for ModelConfig\n(APIServer pid=7)   Too long\n"
    assert root_cause(log) == "ValidationError: 1 validation error for ModelConfig: Too long"


def test_a_bare_assertion_is_given_its_statement():
    log = (
        "    assert rope_scaling is not None\n"
        "           ^^^^^^^^^^^^^^^^^^^^^^^^\n"
        "AssertionError\n\n"
        "[2027-01-04 17:45:41] Received sigquit from a child process. It usually means the child failed.\n"
    )
    assert root_cause(log) == "AssertionError: assert rope_scaling is not None"
