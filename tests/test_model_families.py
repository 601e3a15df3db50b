"""Windows, recurrent states, indexers and quantized weights, against what the engines really allocated."""

import json

import pytest
from figures import analysed, cells_of, measured, policy_with

from orchestrator.analysis.judge import Judge
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.config.shape import with_changes
from orchestrator.config.shape_weights import gpu_weight_bytes, weight_bytes
from orchestrator.engines import engine_for
from orchestrator.inputs.models import resolve_model
from orchestrator.plan.setups import plain_layout
from orchestrator.records.config import BackendConfig
from orchestrator.records.model import Model
from orchestrator.worker.dummy_model import dummy_files

GIB = 2**30
SMALL = {"vocab_size": 1024, "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 4}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2}
LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128}
KDA = {"full_attn_layers": [4], "num_heads": 4, "head_dim": 128, "short_conv_kernel_size": 4}
GEMMA_3 = {"model_type": "gemma3_text", "num_hidden_layers": 6, "sliding_window": 128}


def shipped(name, **changes):
    config = Catalog().load("model", name)["config"]
    return with_changes(config, {"text_config": changes} if "text_config" in config else changes)


@pytest.fixture
def folder(tmp_path):
    def with_config(config, **files):
        path = tmp_path / "model"
        path.mkdir(exist_ok=True)
        for name, content in {"config": config, **files}.items():
            (path / f"{name}.json").write_text(json.dumps(content))
        return path

    return with_config


def resolved(path, *overrides):
    return resolve_model("m", compose([f"models.m.path={path}", *overrides], Catalog()), Catalog())


@pytest.mark.parametrize(
    ("config", "tokens", "sequences"),
    [
        (GEMMA_3, 10_922, None),
        (shipped("gpt-oss-20b", **SMALL), 145_635, None),
        (SMALL | {"model_type": "llama4_text", "head_dim": 128, "attention_chunk_size": 128}, 77_101, None),
        (
            shipped("gemma-4-26b-a4b", **SMALL | {"num_hidden_layers": 6, "num_global_key_value_heads": 1}),
            26_214,
            None,
        ),
        (shipped("qwen3.5-27b", **SMALL, linear_num_key_heads=2, linear_num_value_heads=4), 69_371, 52),
        (
            shipped("nemotron-3-nano-30b", hybrid_override_pattern="M-M*-", mamba_num_heads=8, n_groups=2),
            138_480,
            78,
        ),
        (SMALL | LATENT | {"linear_attn_config": KDA}, 122_776, 52),
    ],
)
def test_the_pools_that_sglang_0_5_16_made_of_256_mib_on_a_cpu(config, tokens, sequences):
    engine, backend, model = engine_for("sglang"), BackendConfig(kind="sglang"), Model("m", "m", config, 1)
    layout = plain_layout(model, backend)
    pools = engine.cache_rules.pools(layout, backend, 2**28, 1, on_gpu=False)
    assert pools.tokens_bytes // engine.bytes_per_token(model, layout, 1) == tokens
    assert pools.most_sequences == sequences


@pytest.mark.parametrize(
    ("model", "backend", "compression", "gpus", "budget", "logged"),
    [
        ("deepseek-v3.2", "sglang", "fp8", 8, "43.67GiB", 975_424),
        ("gpt-oss-120b", "vllm", "none", 4, "45.32GiB", 2_640_144),
    ],
)
def test_capacities_of_public_logs(model, backend, compression, gpus, budget, logged):
    (cell,) = cells_of(
        f"model={model}",
        f"backend={backend}",
        f"compression={compression}",
        f"grid.tensor_parallel=[{gpus}]",
        f"kv_budget={budget}",
    )
    assert (cell.skip, cell.kv.kv_capacity_planned_tokens) == (None, pytest.approx(logged, rel=0.0002))


@pytest.mark.parametrize(
    "settings",
    [["backend=vllm@0.24.0", "backends.vllm.args.enable_prefix_caching=true"], ["backend=vllm@0.28.0"]],
)
def test_the_concurrency_that_vllm_logged_for_a_hybrid_with_prefix_caching(settings):
    load = ["workload.input_len=131000", "workload.output_len=72", "workload.concurrency=1"]
    (cell,) = cells_of("model=qwen3.5-35b-a3b", "compression=fp8", "kv_budget=5.98GiB", *load, *settings)
    concurrency = cell.kv.kv_capacity_planned_tokens / cell.kv.kv_demand_tokens
    assert concurrency == pytest.approx(567_978 / 131_072, rel=0.002)


@pytest.mark.parametrize(("gpus", "logged_gib"), [(1, 65.97), (4, 17.22)])
def test_the_weights_that_vllm_logged_for_mxfp4_experts(gpus, logged_gib):
    gpu_bytes = gpu_weight_bytes(shipped("gpt-oss-120b"), tensor_parallel=gpus)
    assert gpu_bytes / GIB == pytest.approx(logged_gib, rel=0.005)


@pytest.mark.parametrize(
    ("model", "gpus"),
    [("kimi-k2.5", 8), ("deepseek-v3.2", 8), ("gpt-oss-120b", 1), ("gemma-4-26b-a4b", 1), ("qwen3.5-27b", 1)],
)
def test_current_models_get_a_fit_on_both_engines(plan, model, gpus):
    rows = plan(f"model={model}", "backend=vllm,sglang", "assume_gpu=h200", f"grid.tensor_parallel=[{gpus}]")
    for row in rows:
        assert (row["status"], row["findings"]) == ("planned", [])
        assert row["kv_capacity_planned_tokens"] > row["kv_demand_tokens"] > 0
        assert row["max_fitting_input_len"] > row["input_len"]


def test_sglang_runs_only_as_many_sequences_as_have_room_for_their_state():
    load = ["model=qwen3.5-27b", "backend=sglang", "assume_gpu=h100", "workload.concurrency=64"]
    slots = "backends.sglang.args.max_mamba_cache_size=60"
    assert cells_of(*load, slots)[0].kv.batch == 12
    assert cells_of(*load, slots, "backends.sglang.args.disable_radix_cache=true")[0].kv.batch == 60


def test_vllm_pads_the_windowed_layers_to_whole_groups_and_once_freed_none(folder):
    path = folder(GEMMA_3 | {"num_hidden_layers": 62})  # 10 full and 52 windowed
    load = ["workload.input_len=1000", "workload.output_len=24", "workload.concurrency=1"]
    old, new = cells_of(f"model={path}", "backend=vllm@0.8.5,vllm@0.26.0", *load)
    assert (old.kv.kv_demand_tokens, new.kv.kv_demand_tokens) == (1024, round((10 * 1024 + 60 * 128) / 62))


def test_each_stage_of_a_pipeline_holds_its_share_of_weights_and_cache():
    settings = ["model=llama-3.1-70b", "backend=vllm", "backends.vllm.args.pp=3", "kv_budget=8GiB"]
    assert cells_of(*settings)[0].kv.kv_capacity_planned_tokens == 8 * GIB // (27 * 4096)
    layer_bytes, embedding_bytes = 2 * 8192 * (2 * 9216 + 3 * 28672), 2 * 8192 * 128_256
    assert gpu_weight_bytes(shipped("llama-3.1-70b"), stages=3) == pytest.approx(
        27 * layer_bytes + embedding_bytes
    )


def test_weights_that_the_engine_quantizes_itself_are_not_called_too_large(plan):
    settings = ["model=llama-3.1-70b", "backend=vllm", "assume_gpu=h100"]
    assert plan(*settings)[0]["findings"] == ["weights_too_large"]
    (row,) = plan(*settings, "backends.vllm.args.quantization=fp8")
    assert (row["findings"], row["kv_capacity_planned_tokens"]) == ([], None)


ATTENTION, MLP, EMBEDDINGS = 4 * 256 * 768, 4 * 3 * 256 * 256, 2 * 1024 * 256
INT4 = {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "int", "group_size": 32}}
PACKED = {"quant_method": "compressed-tensors", "config_groups": {"group_0": INT4}}
BY_LAYER = {f"model.layers.{number}.mlp": {"quant_algo": "W4A16_NVFP4"} for number in range(4)}


@pytest.mark.parametrize(
    ("declared", "attention_bytes", "mlp_bytes"),
    [
        ({"quant_method": "fp8", "modules_to_not_convert": ["gate", "lm_head"]}, 1, 1),
        ({"quant_method": "fp8", "ignored_layers": ["model.layers.*.self_attn"]}, 2, 1),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, 0.5 + 2.5 / 128, 0.5 + 2.5 / 128),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1, "dynamic": {"-:.*attn.*": {}}}, 2, 1),
        (PACKED | {"ignore": ["re:.*self_attn.*"]}, 2, 0.5625),
        (
            {"quant_algo": "NVFP4", "ignore": ["language_model.model.layers.1.mlp*"]},
            0.5625,
            (2 + 3 * 0.5625) / 4,
        ),
        ({"quant_algo": "MIXED_PRECISION", "quantized_layers": BY_LAYER}, 2, 0.5625),
    ],
)
def test_quantized_weights_count_wherever_they_are_declared(declared, attention_bytes, mlp_bytes):
    quantized = {"quantization_config": declared}
    for config in (SMALL | quantized, {"text_config": SMALL | quantized}, {"text_config": SMALL} | quantized):
        assert weight_bytes(config) == ATTENTION * attention_bytes + MLP * mlp_bytes + EMBEDDINGS * 2
        assert weight_bytes(with_changes(config, {"quantization_config": None})) == weight_bytes(SMALL)


@pytest.mark.parametrize(
    "extra",
    [
        {"quantization_config": {"quant_method": "new"}},
        {"quantization_config": PACKED | {"ignore": ["re:("]}},
        {"moe_num_experts": 64},
    ],
)
def test_weights_that_cannot_be_counted_are_the_checkpoints_or_unknown(extra):
    assert weight_bytes(SMALL | extra) is None
    assert gpu_weight_bytes(SMALL | extra, checkpoint_bytes=8000, tensor_parallel=2) == 4000


def test_the_checkpoints_size_outranks_arithmetic_while_it_is_that_of_these_weights(folder):
    counted = int(weight_bytes(SMALL))

    def planned_bytes(total_size, *overrides):
        path = folder(SMALL, **{"model.safetensors.index": {"metadata": {"total_size": total_size}}})
        model = resolved(path, *overrides)
        return gpu_weight_bytes(model.config, model.checkpoint_bytes)

    assert planned_bytes(counted + 5000) == counted + 5000
    assert planned_bytes(counted + 5000, "models.m.config.rope_theta=5") == counted + 5000
    assert planned_bytes(counted, "models.m.config.num_hidden_layers=3") < counted
    assert planned_bytes(2 * counted) == planned_bytes("many") == counted
    for name in ("model-00001-of-00002", "consolidated", "model-00002-of-00002"):
        assert planned_bytes(counted + 5000) == counted + 5000
        (folder(SMALL) / f"{name}.safetensors").write_bytes(bytes(counted // 4))
    assert planned_bytes(counted + 5000) == counted // 2


def test_a_cache_that_is_already_fp8_gains_nothing_from_it(plan, folder):
    own_file = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    path = folder(shipped("llama-3.1-70b"), hf_quant_config=own_file)
    config = resolved(path).config
    assert weight_bytes(config) == pytest.approx(72.7e9, rel=0.002)
    assert dummy_files(config, 1000)["hf_quant_config.json"] == own_file
    rows = plan(
        f"model={path}", "backend=vllm@0.26.0,sglang,vllm@0.11.0", "compression=fp8", "assume_gpu=h200"
    )
    assert {(row["backend"], row["compression_rate"], "already_fp8" in row["findings"]) for row in rows} == {
        ("vllm@0.26.0", 1, True),
        ("sglang", 1, True),
        ("vllm@0.11.0", 2, False),
    }


def test_a_hub_model_brings_modelopts_file_and_its_size_without_its_weights(project, mirror):
    own_file = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    uncountable = SMALL | {"moe_num_experts": 4}
    files = {"config.json": uncountable, "hf_quant_config.json": own_file}
    files = {name: json.dumps(content).encode() for name, content in files.items()}
    mirror.add_model("acme/narrow", files | {"model.safetensors": bytes(2**20)})
    settings = ["plan", "--format", "json", "model=acme/narrow", "backend=vllm", "assume_gpu=l4"]
    (row,) = json.loads(project.cli(*settings).stdout)
    assert row["kv_capacity_planned_tokens"] == int(22 * GIB * 0.9 - 2**20 - 2 * GIB) // 1024
    assert not any("safetensors" in str(download) for download in mirror.downloads)
    mirror.models.clear()
    assert json.loads(project.cli(*settings).stdout) == [row]


def test_gemma_3_gets_its_defaults_and_a_config_beside_a_path_merges(folder):
    path = folder({"model_type": "gemma3", "text_config": GEMMA_3})
    layout = plain_layout(resolved(path), BackendConfig(kind="vllm"))
    assert [(one.count, one.heads, one.key_size, one.window) for one in layout.layers] == [
        (1, 4, 256, None),
        (5, 4, 256, 128),
    ]
    merged = resolved(path, "models.m.config.text_config.num_hidden_layers=12").config
    assert merged == {"model_type": "gemma3", "text_config": GEMMA_3 | {"num_hidden_layers": 12}}
    assert resolved("Qwen/Qwen3-8B", "models.m.config.head_dim=64").config == shipped("qwen3-8b", head_dim=64)


@pytest.mark.parametrize(
    ("model", "engine", "verdicts"),
    [
        ("gpt-oss-20b", "vllm", []),
        ("qwen3.5-27b", "vllm", []),
        ("qwen3-8b", "vllm", ["regressed"]),
        ("gpt-oss-20b", "sglang", ["regressed"]),
    ],
)
def test_a_capacity_that_releases_count_differently_is_not_judged(model, engine, verdicts):
    cells = cells_of(f"model={model}", f"backend={engine}@0.20.0,{engine}@0.21.0")
    base, new = (
        measured(cell, (1000,) * 3, kv_capacity_tokens=tokens)
        for cell, tokens in zip(cells, (525_000, 55_000), strict=True)
    )
    judgements = Judge([(base, new)], policy_with()).backends(base, new)
    assert [one.verdict for one in judgements if one.metric == "kv_capacity_tokens"] == verdicts
    assert new.kv_capacity_tokens == 55_000


def test_a_nominal_capacity_is_held_against_neither_demand_nor_rate():
    cells = cells_of("model=qwen3.5-27b", "backend=vllm", "compression=1,fp8", "kv_budget=4GiB")
    assert cells[0].kv.kv_demand_tokens > cells[0].kv.kv_capacity_planned_tokens
    _, fp8 = analysed(cells, {"kv_capacity_tokens": 500_000}, {"kv_capacity_tokens": 550_000})
    assert not {"not_kv_bound", "compression_not_applied"} & set(fp8.findings)
