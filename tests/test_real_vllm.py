"""The vLLM releases of the shipped sweeps, as far as they go without a GPU."""

import os
import subprocess
from pathlib import Path

import pytest
from helpers import WITHOUT_NETWORK, can_unshare
from msgspec.structs import replace

from orchestrator.config.catalog import Catalog
from orchestrator.engines import engine_for
from orchestrator.engines.base import Site
from orchestrator.records.plan import Hardware
from orchestrator.worker.server import prepare
from orchestrator.workflows.planning import plan_for

pytestmark = [pytest.mark.network, pytest.mark.skipif(not can_unshare(), reason="needs unshare and ip")]

SWEEPS = ("mla_vs_gqa", "engine_variants", "version_regression")  # mla_vs_gqa_online has the first's launches
SCRIPT = Path(__file__).parent / "load_without_gpu.py"


@pytest.mark.long
@pytest.mark.parametrize("version", ["0.8.4", "0.8.5.post1"])
def test_it_installs_takes_our_arguments_and_loads_each_models_code_and_tokenizer(version):
    plans = [plan_for([f"+sweep={name}", "dummy_weights=true"], Catalog(), Hardware(True)) for name in SWEEPS]
    config = replace(
        plans[0].config, cache_dir="~/.cache/orchestrator"
    )  # several GB: keep it for the next run
    commands = {}
    for launch in (launch for plan in plans for launch in plan.groups):
        if launch.setup.backend.version == version:
            python, folder = prepare(launch.setup, config)
            site = Site(
                python=python, packages={"vllm": version}, model_path=folder, port=1, served_model="m"
            )
            commands[folder] = engine_for("vllm").command(launch, site)
    lines = "\n".join("\t".join(command) for command in commands.values())
    env = os.environ | {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [*WITHOUT_NETWORK, python, "-I", SCRIPT],
        input=lines,
        env=env,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count("one token for each word: True") == len(commands) > 0
