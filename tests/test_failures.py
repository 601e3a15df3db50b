"""A bad engine fails its own cells and nothing else."""

import shlex
import socket
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from helpers import Project, eventually, fake_command, fake_vllm, one, running_engine
from msgspec.structs import replace

from orchestrator.records.result import CellResult
from orchestrator.store.earlier import with_cause

AFTER_A_THIEF = (
    f"echo {{port}} >>ports; until [ -e taken ]; do sleep 0.05; done; exec "
    f"{shlex.join(fake_command()['command'])}"
)


def take_the_first_port(folder):
    ports = folder / "ports"
    port = eventually(lambda: ports.exists() and ports.read_text(), timeout_s=240)  # other launches go first
    thief = socket.create_server(("127.0.0.1", int(port)))
    (folder / "taken").touch()
    return thief


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("failures"))
    project.is_quick = False  # every kind of failure must pass through Ray
    with running_engine("--no-metrics", "--api-key", "sesame-street") as endpoint:
        backends = {
            "bad_flag": fake_vllm(no_such_flag=True),
            "no_program": {"kind": "command", "command": "no-such-server --port {port}"},
            "impostor": fake_vllm(answer_as_another=True),
            "crashes": fake_vllm(crash_at=64),
            "crashes_once": fake_vllm(crash_at=64, crash_once=str(project.folder / "crashed")),
            "port_taken": {"kind": "command", "command": ["sh", "-c", AFTER_A_THIEF]},
            "hangs": fake_command("--hang-at", 64),
            "short": fake_command("--short-at", 64),
            "cached": fake_command("--cached-at", 64),
            "wide": fake_vllm(tensor_parallel=3, trace=str(project.trace)),
            "endpoint": {"kind": "endpoint", "url": f"{endpoint.url}/v1/", "api_key_env": "DOOR"},
            "locked": {"kind": "endpoint", "url": endpoint.url},
            "locked_at_probe": {"kind": "endpoint", "url": endpoint.url, "served_model": "fake"},
        }
        project.env |= {"DOOR": "sesame-street", "http_proxy": "http://127.0.0.1:1"}
        project.write_sweep(backends, {"input_len": [32, 64, 128]}, timeouts={"start_s": 12, "stall_s": 2})
        with ThreadPoolExecutor() as threads:
            thief = threads.submit(take_the_first_port, project.folder)
            project.run("ray.gpus=3", code=1)
            thief.result().close()
    project.assert_whole([row["status"] for row in project.export()])
    (wide,) = project.engines()
    assert (len(wide["env"]["CUDA_VISIBLE_DEVICES"].split(",")), wide["args"]["tensor_parallel_size"]) == (
        3,
        3,
    )
    return project.export()


@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        ("bad_flag", "exited with code 2: error: unrecognized arguments: --no-such-flag"),
        ("no_program", "cannot run no-such-server"),
        ("impostor", "lists the models ['another']"),
        ("locked", "HTTP 401"),
    ],
)
def test_an_engine_that_does_not_start_fails_its_cells_with_the_root_cause(rows, backend, reason):
    assert [(r["status"], reason in r["reason"]) for r in rows if r["backend"] == backend] == [
        ("failed", True)
    ] * 3


@pytest.mark.parametrize(
    ("backend", "status", "reason"),
    [
        ("crashes", "failed", "OutOfMemoryError: CUDA out of memory"),
        ("hangs", "invalid", "no token for 2 s"),
        ("short", "invalid", "7 output tokens instead of 8"),
        ("cached", "invalid", "the prefix cache served 512 of 512"),
    ],
)
def test_trouble_in_one_cell_costs_only_that_cell_and_gives_no_timings(rows, backend, status, reason):
    assert [row["status"] for row in rows if row["backend"] == backend] == ["ok", status, "ok"]
    bad = one(rows, backend=backend, input_len=64)
    assert reason in bad["reason"]
    assert (bad["output_throughput"], bad["mean_ttft_ms"]) == (None, None)


def test_each_failure_has_its_cause(rows):
    causes = {row["backend"]: row["cause"] for row in rows if row["input_len"] == 64}
    assert causes == {
        "bad_flag": "engine_exited",
        "no_program": "engine_exited",
        "impostor": "engine_not_ready",
        "crashes": "engine_exited",
        "crashes_once": None,
        "port_taken": None,
        "hangs": "timed_out",
        "short": "request_failed",
        "cached": "prefix_cache_hit",
        "wide": None,
        "endpoint": None,
        "locked": "access_refused",
        "locked_at_probe": "access_refused",
    }


def test_the_words_of_real_failures_give_the_same_causes_where_none_was_stored(rows):
    results = msgspec.convert(rows, list[CellResult])
    assert [with_cause(replace(result, cause=None)) for result in results] == results


def test_a_crash_gets_one_retry_and_leaves_a_note(rows):
    assert [(r["status"], r["retries"]) for r in rows if r["backend"] == "crashes_once"] == [
        ("ok", 0),
        ("ok", 1),
        ("ok", 0),
    ]
    assert "out of memory" in one(rows, backend="crashes_once", input_len=64)["note"]
    assert [one(rows, backend=name, input_len=64)["retries"] for name in ("crashes", "hangs")] == [1, 0]


def test_an_engine_whose_port_was_taken_gets_another(rows):
    assert [row["status"] for row in rows if row["backend"] == "port_taken"] == ["ok"] * 3


def test_an_unintended_cache_hit_is_a_finding(rows):
    assert one(rows, backend="cached", input_len=64)["findings"] == ["prefix_cache_hit"]


def test_an_endpoint_needs_no_metrics_and_claims_no_hardware(rows):
    row = one(rows, backend="endpoint", input_len=64)
    assert (row["status"], row["hardware"]) == ("ok", "unknown (endpoint)")
    assert (row["kv_usage_peak"], row["preemptions"], row["startup_s"]) == (None, None, None)


def test_launches_without_a_gpu_run_one_at_a_time(project):
    server = fake_command("--trace", project.trace, "--ttft-ms", 300, gpus=0)
    project.write_sweep({"a": server, "b": server}, launches=2)
    project.run("ray.gpus=4")
    engines = project.engines()
    last_request_s = [(project.trace / f"{e['pids'][0]}.requests").stat().st_mtime for e in engines]
    assert all(
        ended < engine["started_s"] for ended, engine in zip(last_request_s[:3], engines[1:], strict=True)
    )
    assert {engine["env"]["CUDA_VISIBLE_DEVICES"] for engine in engines} == {""}
    assert [(row["launches"], row["rounds"], row["completed"]) for row in project.export()] == [
        (2, 4, 16)
    ] * 2


def test_a_second_sweep_does_not_hit_an_endpoints_prefix_cache(project):
    with running_engine() as endpoint:
        project.write_sweep({"prod": {"kind": "endpoint", "url": endpoint.url}})
        project.run()
        project.run()
    assert (len(endpoint.bodies) > 24, endpoint.cached_tokens) == (True, 0)


def test_an_engine_that_lingers_after_a_fatal_error_is_ended_at_once(project):
    fatal = "ERROR 01-04 17:00:00 [core.py:1330] EngineCore failed to start.\nRuntimeError: NCCL is broken"
    project.write_sweep({"fake": fake_vllm(linger_after=fatal)})
    project.run("ray.gpus=1", code=1)  # it would wait for half an hour
    assert project.export()[0]["reason"].endswith("RuntimeError: NCCL is broken")


def test_an_endpoint_that_refuses_our_key_has_not_regressed_and_resume_tries_again(project, quick_cli):
    with running_engine("--api-key", "sesame-street") as endpoint:
        prod = {"kind": "endpoint", "url": endpoint.url, "served_model": "fake", "api_key_env": "DOOR"}
        project.write_sweep({"prod": prod}, name="confirm-fp8")
        project.env["DOOR"] = "sesame-street"
        project.run()
        project.env["DOOR"] = "has-expired"
        project.run(code=1)
        assert "1 inconclusive" in quick_cli("compare", "previous", "latest", code=1).out
        quick_cli("history", code=1)
        project.env["DOOR"] = "sesame-street"
        project.cli("resume", "latest")
    assert [row["status"] for row in project.export()] == ["ok"]
