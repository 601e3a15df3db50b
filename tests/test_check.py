"""`check`, and the same checks at the start of a sweep, on a mock of NVML."""

import json
import platform
from types import MappingProxyType

import pytest
from helpers import Project, can_unshare, fake_vllm, free_port, give_gpus, one

from orchestrator.checks.gpu import driver_check, fit_check
from orchestrator.checks.node import check_node
from orchestrator.checks.records import Assignment, Check
from orchestrator.checks.software import glibc_check, standard_build
from orchestrator.checks.toolkit import cpp20_check, library_check, nvcc_check
from orchestrator.cluster.devices import Devices, Node
from orchestrator.cluster.inspection import inspect
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.records.plan import Hardware
from orchestrator.worker.gpus import Card
from orchestrator.workflows.planning import plan_of

H100 = {"name": "NVIDIA H100 80GB HBM3", "gib": 79.6, "driver": "580.95", "cuda": 13000, "capability": [9, 0]}
OLD_DRIVER = {"driver": "570.86", "cuda": 12080}
LONG_CONTEXT = ("+sweep=long_context", "dummy_weights=true")


@pytest.fixture
def machine(project, mirror):
    """Has all that the default engines need, but no GPU yet."""
    for name, versions in {"vllm": ("0.19.1", "0.26.0"), "sglang": ("0.5.10.post1", "0.5.16")}.items():
        for version in versions:
            mirror.publish(name, version, "2026-07-25")
    project.env["CUDA_HOME"] = str(write_nvcc(project.folder, "13.0"))
    return project


def write_nvcc(folder, version):
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin/nvcc").write_text(
        f"#!/bin/sh\necho 'Cuda compilation tools, release {version}, V{version}.1'"
    )
    (folder / "bin/nvcc").chmod(0o755)
    return folder


def problems(project: Project, *arguments, code=1, **options):
    rows = json.loads(project.cli("check", "--format", "json", *arguments, code=code, **options).stdout)
    return [row for row in rows if row["status"] == "problem"]


def setup_of(backend):
    overrides = ["model=qwen3-8b", f"backend={backend}"]
    return plan_of(compose(overrides, Catalog()), Catalog(), Hardware(True)).groups[0].setup


def card(cuda=(13, 0), capability=(9, 0), memory_bytes=None):
    return Card(name="card", memory_bytes=memory_bytes, driver=None, cuda=cuda, capability=capability)


def test_a_too_old_driver_is_named_and_the_sweep_refused_before_any_download(machine, mirror):
    give_gpus(machine, a=H100 | OLD_DRIVER)
    sweep = (*LONG_CONTEXT, "backend=[vllm@0.26.0,sglang@0.5.16]")
    vllm, sglang = (row for row in problems(machine, *sweep) if row["check"] == "driver")
    assert (
        vllm["found"] == "the driver is too old: vllm 0.26.0 needs CUDA 13, and driver 570.86 supports 12.8"
    )
    assert vllm["remedy"] == "upgrade it to 580 or later, or use a release of vllm before 0.20"
    assert "sglang before 0.5.11" in sglang["remedy"]
    assert vllm["remedy"] in machine.cli(*sweep, code=2).stderr
    assert not (machine.folder / "cache").exists()
    assert not list(machine.folder.glob("runs/sweeps/*"))


@pytest.mark.parametrize(
    ("driver", "versions"), [({}, {"0.26.0", "0.5.16"}), (OLD_DRIVER, {"0.19.1", "0.5.10.post1"})]
)
def test_with_no_version_named_the_default_suits_the_driver(machine, driver, versions):
    give_gpus(machine, a=H100 | driver)
    write_nvcc(machine.folder, "12.8" if driver else "13.0")
    planned = machine.cli("plan", *LONG_CONTEXT, "--format", "json")
    assert {row["backend_version"] for row in json.loads(planned.stdout)} == versions
    assert ("The driver supports CUDA 12.8, so vllm is 0.19.1" in planned.stderr) == bool(driver)
    assert problems(machine, "dummy_weights=true", code=0) == []


def test_the_real_card_outranks_the_one_that_a_sweep_assumes(machine):
    sweep = ("+sweep=mid_length_cliff", "dummy_weights=true")
    give_gpus(machine, **dict.fromkeys("abcdefgh", H100))
    (problem,) = problems(machine, *sweep)
    assert problem["found"].startswith("deepseek-r1 does not fit each of 8 x NVIDIA H100 80GB HBM3: 78.")
    assert "counts, and not assume_gpu=h200" in machine.cli(*sweep, code=2).stderr
    for typed, too_large in (([], True), (["assume_gpu=h200"], False)):
        row = json.loads(machine.cli("plan", *sweep, *typed, "--format", "json").stdout)[0]
        assert ("weights_too_large" in row["findings"]) == too_large
    give_gpus(machine, **dict.fromkeys("abcdefgh", H100 | {"name": "NVIDIA H200", "gib": 140}))
    assert problems(machine, *sweep, code=0) == []


def test_the_remedy_for_a_cache_that_does_not_fit_works(machine):
    give_gpus(machine, a=H100 | {"name": "NVIDIA L4", "gib": 22.5})
    remedies = [row["remedy"].partition(",")[0] for row in problems(machine, *LONG_CONTEXT, "compression=1")]
    assert remedies == ["set kv_budget=5GiB", "set kv_budget=2GiB"]  # SGLang keeps to its share of the memory
    for way_out in ("kv_budget=5GiB", "skip_checks=[fit]", "backends.vllm.args.quantization=fp8"):
        assert problems(machine, *LONG_CONTEXT, "backend=vllm", way_out, code=0) == []


def test_too_few_gpus_are_named_along_with_every_other_problem(machine):
    give_gpus(machine, a=H100)
    machine.env["CUDA_HOME"] = "/nowhere"
    found = problems(machine, "+sweep=mid_length_cliff")
    assert {row["check"] for row in found} == {"gpus", "toolkit", "weights", "fit"}
    assert "there is none at /nowhere/bin/nvcc" in one(found, check="toolkit")["found"]


@pytest.mark.parametrize(("capability", "needed"), [([9, 0], False), ([8, 0], True)])
def test_vllm_needs_nvcc_for_an_fp8_cache_except_on_hopper(machine, capability, needed):
    give_gpus(machine, a=H100 | {"capability": capability})
    machine.env["CUDA_HOME"] = "/nowhere"
    assert len(problems(machine, *LONG_CONTEXT, "backend=vllm", code=int(needed))) == needed


def test_a_compiler_without_cpp20_and_a_missing_library_are_named():
    assert "g++ 10" in cpp20_check("it", {"CXX": "/bin/false"}).remedy
    found = [
        library_check("it", library, "its-package", {}).remedy for library in ("libc.so.6", "libno.so.1")
    ]
    assert (found[0], "its-package" in found[1]) == (None, True)


def test_a_driver_that_does_not_answer_is_not_taken_for_a_machine_without_gpus(machine):
    give_gpus(machine, a=H100)
    machine.env["FAKE_NVML_ERROR"] = "18"
    assert "version mismatch" in machine.cli(*LONG_CONTEXT, code=2).stderr


def test_an_existing_environment_is_judged_by_the_cuda_of_its_torch(project):
    info = project.folder / "site/torch-2.11.0+cu130.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: torch\nVersion: 2.11.0+cu130\n")
    backend = fake_vllm()
    backend["env"]["PYTHONPATH"] += f":{info.parent}"
    project.write_sweep({"fork": backend})
    give_gpus(project, a=H100 | OLD_DRIVER)
    assert "backend 'fork' needs CUDA 13" in one(problems(project, *project.sweep))["found"]


def test_a_python_that_is_not_there_refuses_the_sweep(project):
    project.write_sweep({"good": fake_vllm(), "typo": fake_vllm() | {"python": "/no/python"}})
    assert "is not a program: /no/python" in project.run("ray.gpus=1", code=2).stderr


def test_a_python_without_the_engine_is_named(project):
    project.write_sweep({"bare": fake_vllm() | {"env": {}}})
    assert "is no Python with that engine" in one(problems(project, *project.sweep))["found"]


@pytest.mark.parametrize(
    ("model", "setting", "fits"),
    [
        ("qwen3-8b", "seed=0", True),
        ("qwen3-8b", "backends.vllm.args.max_model_len=40960", False),
        ("qwen3-8b", "backends.vllm.args.dtype=float32", False),
        ("qwen3-8b", "backends.vllm.args.kv_cache_memory_bytes=40000000000", None),
        ("llama-3.1-70b", "backends.vllm.args.pp=8", True),
        ("llama-3.1-70b", "backends.vllm.args.dp=8", False),
        ("deepseek-r1", "models.deepseek-r1.config.expert_layer_period=2", None),
    ],
)
def test_the_fit_on_22_gib_follows_the_engines_arguments(model, setting, fits):
    config = compose([f"model={model}", "backend=vllm", setting], Catalog())
    launch = plan_of(config, Catalog(), Hardware(True)).groups[0]
    found = fit_check(launch, card(memory_bytes=22 * 2**30), checkpoint_bytes=None)
    assert (found and found.remedy is None) == fits


def test_gated_weights_are_checked_without_a_download(project, mirror):
    files = {"config.json": b'{"vocab_size": 999}', "model.safetensors": b"weights"}
    mirror.add_model("acme/gated", files, token="hf_made_up_token")
    models = {"gated": {"path": "acme/gated", "config": {"vocab_size": 999}}}
    project.write_sweep({"fake": fake_vllm()}, {"model": ["gated"]}, dummy_weights=False, models=models)
    assert "set HF_TOKEN" in one(problems(project, *project.sweep), check="weights")["remedy"]
    project.env["HF_TOKEN"] = "hf_made_up_token"
    assert problems(project, *project.sweep, code=0) == []
    assert mirror.downloads == ["config.json"]


def test_a_folder_needs_all_its_weights_unless_they_are_dummy(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(Catalog().load("model", "smollm2-135m")["config"]))

    def is_refused(*overrides):
        config = compose([f"model={tmp_path}", "backend=vllm", *overrides], Catalog())
        (launch,) = plan_of(config, Catalog(), Hardware(False)).groups
        checks = check_node([Assignment.of(launch, None)], config, asks_index=False)
        return any(check.remedy for check in checks if check.name == "weights")

    assert (is_refused(), is_refused("dummy_weights=true")) == (True, False)
    (tmp_path / "model-00001-of-00002.safetensors").write_bytes(b"half")
    assert is_refused()
    (tmp_path / "model-00002-of-00002.safetensors").write_bytes(b"half")
    assert not is_refused()


def test_a_version_that_does_not_exist_and_an_mlflow_that_is_down_are_named(machine):
    machine.env["MLFLOW_TRACKING_URI"] = f"http://me:hunter22@127.0.0.1:{free_port()}"
    found = problems(machine, *LONG_CONTEXT, "ray.gpus=1", "backend=vllm@0.26.9")
    assert [row["check"] for row in found] == ["engine", "mlflow"]
    assert "hunter22" not in str(found)


@pytest.mark.skipif(not can_unshare(), reason="needs unshare")
def test_a_small_disk_and_dockers_shared_memory_are_named(machine):
    (machine.folder / "cache").mkdir()
    mounts = 'mount -t tmpfs -o size=64m none /dev/shm && mount -t tmpfs -o size=1g none cache && exec "$@"'
    sweep = (*LONG_CONTEXT, "ray.gpus=2", "backend=vllm", "backends.vllm.tensor_parallel=2")
    found = problems(machine, *sweep, wrapper=["unshare", "-rm", "sh", "-c", mounts, "sh"])
    assert "--shm-size" in one(found, check="shared_memory")["remedy"]
    assert "has 1.0 GiB free, and at least 5.0 GiB" in one(found, check="disk")["found"]


def test_launch_starts_each_distinct_engine_once_and_names_a_bad_flag(project):
    backends = {"good": fake_vllm(trace=str(project.trace)), "bad": fake_vllm(no_such_flag=1)}
    project.write_sweep(backends, {"input_len": [32, 900], "compression": [1, 2]}, compare={}, launches=3)
    found = problems(project, *project.sweep, "ray.gpus=2", "--launch")
    assert [row["found"].count("unrecognized arguments: --no-such-flag") for row in found] == [1, 1]
    started = {(e["args"]["kv_cache_dtype"], e["args"]["max_model_len"]) for e in project.engines()}
    assert started == {("auto", 1024), ("fp8_e4m3", 1024)}
    assert [len(engine["requests"]) for engine in project.engines()] == [1, 1]
    assert not (project.folder / "runs/sweeps").exists()


@pytest.mark.parametrize(
    ("backend", "capability", "remedy"),
    [
        ("vllm@0.8.4", (10, 0), "use a Hopper or older GPU, or vllm 0.10.2 or later"),
        ("vllm@0.26.0", (7, 0), "use a release of vllm before 0.20"),
        ("vllm@0.8.4", (9, 0), None),
    ],
)
def test_a_card_that_a_release_has_no_kernels_for_is_named(backend, capability, remedy):
    setup = setup_of(backend)
    assert (
        driver_check(setup, "it", standard_build(setup.backend), card(capability=capability)).remedy == remedy
    )


@pytest.mark.parametrize(("backend", "runs"), [("sglang@0.5.16", False), ("sglang@0.5.10.post1", True)])
def test_an_old_glibc_is_named(monkeypatch, backend, runs):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.31"))
    assert (glibc_check("it", standard_build(setup_of(backend).backend)).remedy is None) == runs


@pytest.mark.parametrize(("version", "suits"), [("11.8", False), ("12.9", True), ("13.0", False)])
def test_the_toolkit_must_suit_the_engine_and_the_driver(tmp_path, version, suits):
    build, env = (
        standard_build(setup_of("sglang@0.5.9").backend),
        {"CUDA_HOME": write_nvcc(tmp_path, version)},
    )
    assert (nvcc_check("it", build, card(cuda=(12, 8)), env).remedy is None) == suits


@pytest.mark.parametrize(("faulty", "obstacles"), [("a", []), ("ab", ["on a: old; mend", "on b: old; mend"])])
def test_a_cluster_is_refused_only_if_no_node_is_left_for_a_launch(faulty, obstacles):
    class Cluster:
        can_grow, unusable = False, MappingProxyType({})

        def nodes(self):
            return [Node(name, name, 8, 1) for name in "ab"]

        def check(self, by_node, asks_index):
            return {node: [Check("driver", "old", "mend", (0,))] for node in by_node if node.name in faulty}

    plan = plan_of(compose(["model=qwen3-8b", "backend=vllm"], Catalog()), Catalog(), Hardware(True))
    assert inspect(plan.groups, Cluster(), Devices({}, {}), asks_index=False).obstacles == obstacles
