"""Whatever ends a sweep, its finished cells are kept, and `resume` measures only the others."""

import json
import signal
from contextlib import suppress

import psutil
import pytest
from helpers import FAKES, alive, eventually, fake_vllm, finish, worker_of


def install_metadata(project, version):
    info = project.folder / "site/kernels-1.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Name: kernels\nVersion: {version}\n")


@pytest.fixture
def start(project):
    """Starts a sweep, and returns when it has finished its first cell and is held up in its second."""
    install_metadata(project, "1.0")
    env = {"PYTHONPATH": f"{FAKES}:{project.folder}/site"}
    backend = fake_vllm(env=env, trace=str(project.trace), hold_at=64, daemon_child=True)
    project.write_sweep({"fake": backend}, {"input_len": [32, 64, 128]}, start="fork")
    (project.trace / "hold").touch()
    drivers = []

    def start_it(*overrides, deaf=False):
        if deaf:
            (project.trace / "deaf").touch()
        drivers.append(project.start(*project.sweep, "ray.gpus=1", *overrides))
        eventually(lambda: project.lengths_measured() == [[32, 64]])
        (project.trace / "deaf").unlink(missing_ok=True)
        project.journal = eventually(lambda: list(project.folder.glob("runs/sweeps/*/0-0.json")))[0].parent
        return drivers[0]

    yield start_it
    for driver in drivers:
        driver.kill()


def release(project):
    (project.trace / "hold").unlink()


def test_after_ctrl_c_resume_refuses_changes_and_then_measures_the_rest(project, start, quick_cli):
    driver = start("backends.fake.args.api_key=abc")
    assert "still running" in quick_cli("resume", code=2).err
    driver.send_signal(signal.SIGINT)
    assert f"resume {project.journal.name}" in finish(driver, code=130).stderr
    release(project)
    project.assert_whole(["ok"])
    first = project.export()
    assert [row["status"] for row in first] == ["ok", "planned", "planned"]

    secret = "backends.fake.args.api_key=abc"
    assert '"abc"' not in (project.journal / "sweep.json").read_text().replace("=", '"')
    assert "api_key held a secret" in quick_cli("resume", code=2).err
    assert "rounds was 2 and is now 3" in quick_cli("resume", secret, "rounds=3", code=2).err
    install_metadata(project, "2.0")
    assert "kernels in backend 'fake' was 1.0 and is now 2.0" in project.cli("resume", secret, code=2).stderr
    install_metadata(project, "1.0")
    project.assert_whole(["ok"])

    earlier_launches = len(project.lengths_measured())  # the refused one may have begun its cell
    project.cli("resume", secret)
    assert project.lengths_measured()[earlier_launches:] == [[64, 128]]
    project.assert_whole(["ok"] * 3)
    assert project.export()[0] == first[0]
    assert "No sweep" in quick_cli("resume").err


def test_after_kill_9_resume_ends_the_runs_and_measures_a_torn_entry_again(project, start):
    driver = start(deaf=True)
    eventually(lambda: "FINISHED" in {run.info.status for run in project.mlflow()[1]})
    rays = psutil.Process(driver.pid).children(recursive=True)
    driver.kill()
    eventually(lambda: not any(map(alive, project.engines()[0]["pids"])), timeout_s=30)
    for process in rays:  # some of Ray's own wait a minute for their head before they give up
        with suppress(psutil.NoSuchProcess):
            process.kill()
    release(project)
    requests = project.journal / "0-0.parquet"
    requests.write_bytes(requests.read_bytes()[:100])
    (project.journal / "1-0.json").write_text('{"cell": 1, "rep')

    assert project.cli("resume").stderr.count("is damaged") == 2
    assert project.lengths_measured()[1:] == [[32, 64, 128]]
    project.assert_whole(["ok"] * 3)


def test_a_killed_actor_costs_one_retry_and_no_cell(project, start):
    driver = start(deaf=True)
    (engine,) = project.engines()
    worker_of(engine["pids"][0]).kill()
    eventually(lambda: not any(map(alive, engine["pids"])))
    release(project)
    finish(driver)
    assert project.lengths_measured()[1:] == [[128, 64]]
    project.assert_whole(["ok"] * 3)


def test_a_full_disk_stops_the_sweep_at_once(project, start):
    driver = start()
    (project.journal / "1-0.parquet.partial").symlink_to("/dev/full")
    release(project)
    assert "No space left on device" in finish(driver, code=1).stderr
    project.assert_whole(["ok"])
    project.cli("resume", project.journal.name)
    assert project.lengths_measured()[1:] == [[64, 128]]
    project.assert_whole(["ok"] * 3)


def test_after_sigterm_resume_refuses_other_hardware(project, start):
    driver = start()
    driver.terminate()
    finish(driver, code=130)
    entry = json.loads((project.journal / "0-0.json").read_text())
    entry["facts"]["device"] = "NVIDIA H200"
    (project.journal / "0-0.json").write_text(json.dumps(entry))
    assert "needs 1 x NVIDIA H200, as in the rest of the sweep" in project.cli("resume", code=2).stderr
    assert len(project.engines()) == 1
    project.assert_whole(["ok"])
