import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from helpers import can_unshare, fake_command, fake_vllm, free_port, give_gpus

from orchestrator.cluster.private_ray import GPUS_VISIBLE, NORMAL_PRIORITY, private_head


@contextmanager
def cluster(project, gpus, *more_options, env=None, port=None):
    """A head started as an operator would, with Ray's default niceness for actors."""
    project.is_quick = False
    with private_head() as private:
        port = port or free_port()
        env = {
            name: value
            for name, value in (project.env | private | (env or {})).items()
            if name not in NORMAL_PRIORITY | GPUS_VISIBLE
        }
        options = [
            f"--port={port}",
            f"--num-gpus={gpus}",
            "--include-dashboard=false",
            "--disable-usage-stats",
        ]
        command = [
            Path(sys.executable).with_name("ray"),
            "start",
            "--head",
            "--block",
            *options,
            *more_options,
        ]
        with subprocess.Popen(
            command, env=env | {"PYTHONUNBUFFERED": "1"}, stdout=subprocess.PIPE, text=True
        ) as head:
            try:
                assert any("Ray runtime started" in line for line in head.stdout)
                project.env |= {"RAY_AUTH_TOKEN_PATH": f"{private['HOME']}/.ray/auth_token"}
                yield f"ray.address=127.0.0.1:{port}"
            finally:
                for process in [*psutil.Process(head.pid).children(recursive=True), head]:
                    process.kill()


def test_a_cluster_without_a_gpu_is_an_error_not_a_fallback(project):
    with cluster(project, gpus=0) as address:
        said = project.cli("+sweep=long_context", "dummy_weights=true", address, code=2).stderr
    assert "Ray has no GPU" in said


def test_a_clusters_own_driver_and_cards_decide_the_default_version_and_the_fit(project, mirror):
    mirror.publish("vllm", "0.19.1", "2026-04-18")
    drivers_env = dict(project.env)
    give_gpus(project, a={"name": "NVIDIA L4", "gib": 22, "cuda": 12080})
    with cluster(project, gpus=1) as address:
        project.env = drivers_env | {"RAY_AUTH_TOKEN_PATH": project.env["RAY_AUTH_TOKEN_PATH"]}
        sweep = ("+sweep=long_context", "backend=vllm", "dummy_weights=true", address)
        printed = project.cli("check", *sweep, code=1).stdout
    assert "vllm 0.19.1 needs CUDA 12, and the driver supports 12.8" in printed
    assert "qwen3-8b does not fit one NVIDIA L4" in printed


def test_on_a_given_cluster_engines_escape_rays_niceness_and_thread_limit(project):
    project.write_sweep({"fake": fake_vllm(trace=str(project.trace))})
    with cluster(project, gpus=1) as address:
        project.run(address)
    (engine,) = project.engines()
    assert (engine["nice"], engine["env"].get("OMP_NUM_THREADS")) == (os.nice(0), None)


@pytest.mark.skipif(not (can_unshare() and shutil.which("strace")), reason="needs unshare, strace and ip")
def test_a_sweep_connects_to_nothing_but_loopback(project):
    project.write_sweep({"fake": fake_vllm(ttft_ms=500)})
    trace = "strace -f -qq --seccomp-bpf -e trace=connect,sendto,sendmsg,sendmmsg -e signal=none -o calls.txt"
    project.run(
        "ray.gpus=1", wrapper=["unshare", "-rn", "sh", "-c", f'ip link set lo up && {trace} "$@"', "sh"]
    )
    calls = (project.folder / "calls.txt").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in calls


def test_a_long_launch_hands_cells_to_an_idle_gpu(project):
    project.is_quick = False  # cells are withdrawn by a second call to a busy actor
    lengths = list(range(32, 44))
    project.write_sweep(
        {"fake": fake_vllm(trace=str(project.trace), ttft_ms=500)}, {"input_len": lengths}, rounds=1
    )
    assert " left)" in project.run("ray.gpus=2").stderr
    first, *helpers = project.lengths_measured()  # a helper that is slow to start may hand some back
    measured = [length for launch in (first, *helpers) for length in launch]
    assert (bool(helpers), set(measured)) == (True, set(lengths))
    assert len(measured) <= len(lengths) + len(helpers)  # one may have been begun as it was taken away
    project.assert_whole(["ok"] * len(lengths))


def test_an_autoscaler_is_given_time_to_add_a_node_but_not_waited_for_in_vain(project):
    head_id, port = "f" * 51 + "00000", free_port()
    node_types = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {
            "resources": {"CPU": 2, "GPU": 1, "object_store_memory": 10**8},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 1,
        },
    }
    # Ray's own stand-in for a cloud, which starts nodes on this machine.
    provider = {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "gcs_address": f"127.0.0.1:{port}",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    }
    settings = {
        "cluster_name": "test",
        "max_workers": 1,
        "provider": provider,
        "available_node_types": node_types,
    }
    settings |= {
        "head_node_type": "ray.head.default",
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    for commands in (
        "initialization",
        "setup",
        "head_setup",
        "worker_setup",
        "head_start_ray",
        "worker_start_ray",
    ):
        settings[f"{commands}_commands"] = []
    (project.folder / "cloud.yaml").write_text(json.dumps(settings))
    env = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    env |= {
        "RAY_CLOUD_INSTANCE_ID": head_id,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head_id,
        "RAY_NODE_TYPE_NAME": "ray.head.default",
    }
    project.write_sweep({"wide": fake_command(gpus=4), "narrow": fake_command()}, timeouts={"wait_s": 60})
    with cluster(
        project, 0, "--num-cpus=0", f"--autoscaling-config={project.folder}/cloud.yaml", env=env, port=port
    ) as address:
        assert "no node type of the autoscaler has the 4 GPUs" in project.run(address, code=1).stderr
    assert [row["status"] for row in project.export()] == ["planned", "ok"]
