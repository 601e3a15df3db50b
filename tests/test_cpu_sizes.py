"""A shipped sweep's CPU size rehearses the full one. benchmarks/rehearsal.py runs them all."""

import pytest

from orchestrator.config.catalog import Catalog
from orchestrator.config.shape_weights import weight_bytes
from orchestrator.records.plan import Hardware
from orchestrator.workflows.planning import plan_for
from orchestrator.workflows.versions import newest_versions

SWEEPS = sorted(Catalog().files("sweep"))


def both_sizes(name):
    like_the_full_size = {
        "long_context": ["model=qwen3-8b-mini", "backend=[vllm,sglang]", "kv_budget=8MiB"],
        "eviction": ["model=qwen3-8b-mini", "backend=[kvpress,vllm]"],
        "conversations": ["backend=[vllm,sglang]"],
    }
    small = [f"+sweep={name}", *like_the_full_size.get(name, [])]
    return plan_for([f"+sweep={name}"], Catalog(), Hardware(True)), plan_for(small, Catalog())


def character(cell):
    workload = cell.workload
    family = cell.setup.model.config["model_type"]
    return family, cell.method_name, workload.rate, bool(workload.concurrency), cell.setup.backend.kind


@pytest.mark.parametrize("name", sorted(set(SWEEPS) - {"kv_compress"}))
def test_it_keeps_the_families_methods_engines_and_kind_of_load(name):
    full, small = both_sizes(name)
    assert set(map(character, full.cells)) == set(map(character, small.cells))
    assert not any(cell.skip for cell in small.cells)


@pytest.mark.parametrize("name", SWEEPS)
def test_it_is_small_and_says_where_another_version_stands_in(name, capsys):
    full, small = both_sizes(name)
    said = capsys.readouterr().err
    own_versions = {launch.setup.backend.version for launch in full.groups}
    for setup in (launch.setup for launch in small.groups):
        assert (setup.gpus, setup.dummy_weights, setup.model.name[-5:]) == (0, True, "-mini")
        assert weight_bytes(setup.model.config) < 2**30
        assert setup.backend.version in own_versions or f"{setup.backend.version} stands in for" in said


def test_a_stand_in_is_on_record_and_goes_with_its_backend(plan):
    rows = plan("+sweep=cpu/version_regression")
    assert rows[0]["note"] == "vllm 0.17.0 stands in for vllm 0.8.4, which has no CPU build"
    assert plan("+sweep=cpu/version_regression", "backend=sglang")[0]["note"] is None


def test_plan_shows_the_full_size_of_a_sweep_that_names_its_gpu_and_says_what_would_run(quick_cli):
    shown = quick_cli("plan", "+sweep=mla_vs_gqa")
    assert ("16,384" in shown.out, "+sweep=cpu/mla_vs_gqa" in shown.err) == (True, True)


def test_a_gpu_named_on_the_command_line_is_never_replaced_by_the_cpu():
    assert plan_for(["+sweep=mla_vs_gqa", "assume_gpu=h100"], Catalog()).groups[0].setup.gpus == 1


def test_ones_own_build_of_vllm_can_run_a_cpu_size(plan):
    assert plan("+sweep=kv_methods", "backends.vllm.python=python3")[0]["backend_version"] is None


def test_a_cpu_size_holds_no_gpu_even_where_there_is_one(plan):
    assert {row["gpus"] for row in plan("+sweep=cpu/kv_methods", "ray.gpus=1")} == {0}


def test_a_night_keeps_the_stand_ins_and_their_versions():
    sweep = ["+sweep=cpu/kv_compress"]
    pinned = newest_versions(plan_for(sweep, Catalog()), Catalog()).overrides
    setup = plan_for([*sweep, *pinned], Catalog()).groups[0].setup
    assert (setup.backend_name, "KV-Compress" in setup.stands_in_for) == ("vllm@0.29.0", True)
