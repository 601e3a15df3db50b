import pytest

pytestmark = pytest.mark.network


def test_on_real_sglang_fp8_holds_twice_the_tokens(project):
    project.is_quick = False
    del project.env["ORCHESTRATOR_CACHE_DIR"]  # several GB: keep the environment for the next run
    project.cli("+sweep=long_context", "grid.input_len=[32]", "compare.budget_s=1", timeout_s=900)
    plain, fp8 = project.export()
    assert [(row["status"], row["alternation"]) for row in (plain, fp8)] == [("ok", "rounds")] * 2
    assert (plain["kv_capacity_tokens"], fp8["kv_capacity_tokens"]) == (256, 512)
    assert (plain["kv_cache_dtype"], fp8["kv_cache_dtype"]) == ("bfloat16", "fp8_e4m3")
    assert (plain["start"], fp8["start"]) == ("fork", "fork")
    assert (fp8["attention_backend"], fp8["backend_version"]) == ("torch_native", "0.5.16")


@pytest.mark.long
def test_on_real_sglang_a_dummy_qwen2_and_its_mla_twin_serve_text_and_chat_at_exact_lengths(project):
    project.is_quick = False
    del project.env["ORCHESTRATOR_CACHE_DIR"]
    grid = ["backend=sglang", "compression=[1,mla:512]", "grid.input_len=64", "grid.output_len=8"]
    text = ["grid.api=[completions,chat]", "workload.text_prompts=true", "rounds=1", "launches=1"]
    project.cli("+sweep=kv_methods", *grid, *text, timeout_s=900)
    rows = project.export()
    assert [(row["status"], row["prompt_format"], row["mean_input_tokens"]) for row in rows] == [
        ("ok", "text", 64)
    ] * 4
    assert rows[-1]["compression_rate_observed"] == pytest.approx(1024 / 576, rel=0.001)
