import pytest
from figures import cells_of

from orchestrator.config.catalog import Catalog
from orchestrator.config.shape_weights import weight_bytes
from orchestrator.plan.kv_layout import kv_layout

QWEN = ("model=qwen2.5-7b", "kv_budget=8GiB", "ray.gpus=1")
SHAPE = {"num_hidden_layers": 12, "num_attention_heads": 8, "num_key_value_heads": 2, "hidden_size": 512}
LAYER_BYTES = 2 * 2 * 64 * 2


@pytest.mark.parametrize(
    ("backend", "compression", "recorded", "tolerance"),
    [
        ("vllm", "none", 149_792, 0.001),
        ("vllm", "fp8", 299_584, 0.001),
        ("vllm", "mla:512", 266_304, 0.001),
        ("vllm", "turboquant", 407_936, 0.001),
        ("sglang", "none", 149_796, 0),
        ("sglang", "fp8", 299_593, 0),
        ("sglang", "mla:512", 266_305, 0),
    ],
)
def test_arithmetic_gives_the_capacities_recorded_on_an_h200(plan, backend, compression, recorded, tolerance):
    (row,) = plan(*QWEN, f"backend={backend}", f"compression={compression}")
    assert row["kv_capacity_planned_tokens"] == pytest.approx(recorded, rel=tolerance)


def test_a_bare_rate_picks_the_nearest_method_or_names_those_on_offer(plan):
    rows = plan(*QWEN, "backend=vllm,sglang", "compression=2,4,3.8,8", "serving_bound=false")
    picked = [
        (row["compression_method"], round(row["compression_rate"] or 0, 2), row["status"]) for row in rows
    ]
    assert picked[:4] == [
        ("fp8", 2, "planned"),
        ("int4", 3.76, "planned"),
        ("int4", 3.76, "skipped"),
        ("8", 0, "skipped"),
    ]
    assert picked[5] == ("fp4", 3.56, "planned")
    assert "rates_collapse" in rows[2]["findings"]
    assert "it offers none (rate 1), fp8 (rate 2), fp4 (rate 3.56), bound:RATE, mla:RANK" in rows[7]["reason"]


@pytest.mark.parametrize(
    ("model", "backend", "compression", "reason"),
    [
        ("deepseek-v2-lite", "vllm", "int4", "MLA kernels"),
        ("deepseek-v2-lite", "vllm", "mla:512", "only a dense"),
        ("qwen2.5-7b", "vllm", "mla:128", "ranks [256, 448, 512]"),
        ("smollm2-135m", "vllm", "mla:256", "heads of size 64"),
        ("qwen2.5-7b", "sglang", "window:512", "does not offer"),
        ("qwen2.5-7b", "vllm", "evict:4", "does not offer"),
        ("qwen2.5-7b", "vllm", "transmla:deepseek-r1", "was not converted from"),
    ],
)
def test_a_method_that_cannot_work_is_skipped(plan, model, backend, compression, reason):
    assert (
        reason
        in plan(f"model={model}", f"backend={backend}", f"compression={compression}", "ray.gpus=1")[0][
            "reason"
        ]
    )


def test_a_twin_and_everything_compared_with_it_get_dummy_weights():
    plain, twin = cells_of(*QWEN, "backend=vllm", "compression=1,mla:512")
    assert (plain.setup.dummy_weights, twin.setup.dummy_weights, twin.probed) == (True, True, False)
    recorded = {
        "model_type": "deepseek_v3",
        "kv_lora_rank": 512,
        "qk_rope_head_dim": 64,
        "qk_nope_head_dim": 128,
    }
    recorded |= {
        "first_k_dense_replace": 28,
        "num_key_value_heads": 28,
        "intermediate_size": 18944,
        "v_head_dim": 128,
    }
    assert recorded.items() <= twin.setup.model.config.items()


def test_a_window_saves_by_length_and_a_batch_then_fits_at_any(plan):
    short, long = plan(*QWEN, "backend=vllm", "compression=window:1024", "grid.input_len=256,7936")
    assert (short["compression_rate"], long["compression_rate"], long["kv_demand_tokens"]) == (
        1,
        8,
        32 * 1024,
    )
    assert long["max_fitting_input_len"] == 2**20


@pytest.mark.parametrize(("gpus", "heads_on_each"), [(1, 4), (2, 2), (4, 1), (7, 1)])
def test_tensor_parallelism_splits_kv_heads_but_not_a_latent(plan, gpus, heads_on_each):
    gqa, mla = plan(*QWEN, "backend=vllm", "compression=1,mla:512", f"backends.vllm.tensor_parallel={gpus}")
    assert gqa["kv_capacity_planned_tokens"] == 2**33 // (28 * heads_on_each * 512)
    assert mla["kv_capacity_planned_tokens"] == 266_305
    assert (mla["compression_rate"], "cache_grows" in mla["findings"]) == (
        heads_on_each * 256 / 576,
        heads_on_each < 4,
    )


def test_the_batch_is_the_lesser_of_the_concurrency_and_the_engines_limit(plan):
    rows = plan(*QWEN, "backend=vllm", "grid.concurrency=8,64", "backends.vllm.args.max_num_seqs=16")
    assert [(row["batch"], row["max_fitting_input_len"]) for row in rows] == [
        (n, 149_796 // n - 256) for n in (8, 16)
    ]


@pytest.mark.parametrize(
    ("extra", "full_layers", "windowed_layers"),
    [
        ({}, 12, 0),
        ({"sliding_window": 100}, 0, 12),
        ({"sliding_window": 100, "use_sliding_window": False}, 12, 0),
        ({"sliding_window": 100, "use_sliding_window": True, "max_window_layers": 9}, 9, 3),
        ({"sliding_window": 100, "model_type": "gemma2", "head_dim": 64}, 6, 6),
        ({"sliding_window": 100, "sliding_window_pattern": 6}, 2, 10),
        ({"sliding_window": 100, "layer_types": ["sliding_attention", "full_attention"] * 6}, 6, 6),
        ({"layer_types": ["linear_attention"] * 9 + ["full_attention"] * 3}, 3, 0),
        ({"full_attention_interval": 4, "linear_key_head_dim": 8}, 3, 0),
        ({"attn_layer_period": 8, "attn_layer_offset": 4, "mamba_d_state": 16}, 1, 0),
        ({"hybrid_override_pattern": "M-M*-M-M*-M-"}, 2, 0),
    ],
)
def test_windowed_and_hybrid_layouts(extra, full_layers, windowed_layers):
    for config in (SHAPE | extra, {"text_config": SHAPE | extra}):
        assert kv_layout(config, 2).sequence_bytes(1000) == LAYER_BYTES * (
            1000 * full_layers + 100 * windowed_layers
        )


@pytest.mark.parametrize(
    "config",
    [
        SHAPE | {"mamba_d_state": 16},
        SHAPE | {"layer_types": ["chunked_attention"] * 12},
        SHAPE | {"num_kv_shared_layers": 4},
        SHAPE | {"model_type": "gemma9_text"},
        SHAPE | {"compress_ratios": [4, 128] * 6},
        {"text_config": {"num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 8}},
        {"n_layer": 12},
    ],
)
def test_an_unknown_layout_is_not_guessed(config):
    assert kv_layout(config, 2) is None


@pytest.mark.parametrize(
    ("model", "gigabytes"),
    [
        ("qwen2.5-7b", 2 * 7.61),
        ("llama-3.1-70b", 2 * 70.6),
        ("deepseek-v2-lite", 2 * 15.7),
        ("deepseek-r1", 671),
    ],
)
def test_weights_are_counted_to_a_percent(model, gigabytes):
    assert weight_bytes(Catalog().load("model", model)["config"]) == pytest.approx(gigabytes * 1e9, rel=0.01)
