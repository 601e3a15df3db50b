import json

import pytest
from figures import cells_of

from orchestrator.config.catalog import Catalog
from orchestrator.engines import engine_for
from orchestrator.engines.base import Site
from orchestrator.records.plan import Launch

# What the converter changes in SmolLM2-135M's config, with --kv-lora-rank 256.
CONVERTED = {
    "architectures": ["LlamaMLAForCausalLM"],
    "auto_map": {"AutoConfig": "configuration_llamamla.LlamaMLAConfig"},
    "model_type": "deepseek_v3",
    "num_key_value_heads": 9,
    "head_dim": 64,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 64,
    "v_head_dim": 64,
    "q_lora_rank": None,
    "kv_lora_rank": 256,
    "qk_latent_layernorm": False,
}
DEEPSEEK_STYLE = {"architectures": ["DeepseekV3ForCausalLM"]}


def checkpoint(folder, **changes):
    config = Catalog().load("model", "smollm2-135m")["config"] | CONVERTED | changes
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("backend", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"architectures": ["Gemma2MLAForCausalLM"]}, "Gemma2MLAForCausalLM has other layers"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 32.0}}, "RoPE scaling (llama3)"),
        ({**DEEPSEEK_STYLE, "rope_scaling": {"type": "linear", "factor": 2.0}}, "RoPE scaling (linear)"),
        ({"attention_bias": True, "q_lora_rank": 512}, "without --q-lora-rank"),
        ({"mlp_bias": True}, "MLP has a bias"),
        ({"hidden_act": "gelu"}, "another activation"),
    ],
)
def test_a_checkpoint_that_the_engine_would_compute_otherwise_is_skipped(
    tmp_path, plan, backend, changes, reason
):
    folder = checkpoint(tmp_path, **changes)
    as_method = plan(
        "model=smollm2-135m", f"compression=transmla:{folder}", f"backend={backend}", "ray.gpus=1"
    )
    as_model = plan(f"model={folder}", f"backend={backend}", "ray.gpus=1")
    for row in (as_method[0], as_model[0]):
        assert row["status"] == "skipped"
        assert reason in row["reason"]


def test_only_sglang_takes_any_rank_and_neither_needs_the_checkpoints_code(tmp_path, plan):
    method = f"compression=transmla:{checkpoint(tmp_path, kv_lora_rank=128, attention_bias=True)}"
    rows = {
        row["backend"]: row
        for row in plan("model=smollm2-135m", method, "backend=[vllm,sglang]", "ray.gpus=1")
    }
    assert (rows["sglang"]["status"], rows["sglang"]["compression_rate"]) == ("planned", 2)
    assert "not 192; use sglang" in rows["vllm"]["reason"]


@pytest.mark.parametrize("changes", [{}, DEEPSEEK_STYLE])
def test_sglang_gets_our_model_for_the_checkpoint_and_not_for_its_source(tmp_path, changes):
    method = f"compression=1,transmla:{checkpoint(tmp_path, **changes)}"
    source, converted = cells_of("model=smollm2-135m", "backend=sglang", method, "ray.gpus=1")
    engine = engine_for("sglang")
    site = Site(python="python", packages={}, model_path="m", port=1, served_model="m")

    def command(cell):
        return engine.command(Launch(0, 0, 0, cell.setup, 128, (cell,), False), site)

    package = engine.environment(converted.setup)["SGLANG_EXTERNAL_MODEL_PACKAGE"]
    assert "EntryClass" in engine.added_files(converted.setup)[f"{package}/model.py"]
    words = command(converted)
    overrides = json.loads(words[words.index("--json-model-override-args") + 1])
    assert overrides["architectures"] == ["DeepseekV3ForCausalLM"]
    assert overrides["hidden_act"] != "silu"  # which stops SGLang's own model

    assert "--json-model-override-args" not in command(source)
    assert "SGLANG_EXTERNAL_MODEL_PACKAGE" not in engine.environment(source.setup)
    assert not engine.added_files(source.setup)
