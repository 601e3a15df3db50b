import pytest
from helpers import ROOT, one
from installing import uv

pytestmark = pytest.mark.network
EXAMPLE = ROOT / "examples/own_press"
SMALL = ["+sweep=cpu/eviction", "backend=kvpress", "grid.input_len=128", "launches=1", "quality.items=2"]
SMALL += ["workload.requests=1", "workload.concurrency=1", "workload.output_len=2"]


def test_real_presses_and_the_example_from_outside_evict_and_one_that_masks_shows_as_such(project):
    del project.env["ORCHESTRATOR_CACHE_DIR"]  # several GB: keep the environment for the next run
    project.is_quick = False
    site = project.folder / "site"
    uv("pip", "install", "--target", site, EXAMPLE)
    project.env["PYTHONPATH"] = f"{ROOT}:{site}"
    printed = project.cli(
        *("--config-dir", EXAMPLE / "in_python", *SMALL, f"+backends.kvpress.env.PYTHONPATH={site}"),
        "+backends.kvpress.env.OMP_NUM_THREADS=1",
        "compression=[1,streaming_llm:64,adakv:4,ends:8]",
        timeout_s=900,
    ).stdout
    rows = project.export()
    assert [(row["status"], row["compression_rate_observed"]) for row in rows] == [
        ("ok", 1),
        ("ok", 64),
        ("ok", 1),
        ("ok", 8),
    ]
    plain, wrecked = rows[:2]
    assert plain["kv_prompt_bytes"] == 128 * plain["kv_bytes_per_token"]
    assert (plain["retrieval_accuracy"] > 0, wrecked["retrieval_accuracy"]) == (True, 0)
    assert (wrecked["retrieval_accuracy_question_unknown"], wrecked["probability_drift"] > 0.2) == (0, True)
    assert "memory_not_freed" in one(rows, compression="adakv:4")["findings"]
    assert "pays" not in printed


@pytest.mark.long
def test_the_example_in_yaml_installs_its_own_package(project):
    del project.env["ORCHESTRATOR_CACHE_DIR"]
    project.cli("--config-dir", EXAMPLE / "in_yaml", *SMALL, "compression=[1,ends:4]", timeout_s=900)
    assert [row["compression_rate_observed"] for row in project.export()] == [1, 4]
