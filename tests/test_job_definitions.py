"""The files in jobs/, each before its own system's validator. `.ci/install-tools` installs those."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parent.parent
JOBS = ROOT / "jobs"
CLONE = "/opt/kv-orchestrator"
SERVICE, TIMER = "systemd/kv-nightly.service", "systemd/kv-nightly.timer"
SBATCH, WORKFLOW = "slurm/nightly.sbatch", "github-actions.yml"
GATE = "github-pull-request.yml"
PREPARE = "slurm/prepare-and-submit.sh"
SAVE_S = 120  # what the command needs after SIGTERM
SLURM_CONF = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
SelectType=select/cons_tres
GresTypes=gpu
MessageTimeout=1
"""


def read(name):
    return (JOBS / name).read_text()


def run(tool, *arguments, **options):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed; .ci/install-tools installs it")
    return subprocess.run([tool, *arguments], capture_output=True, text=True, timeout=30, **options)


def objections(result):
    return (result.stdout + result.stderr or "failed") if result.returncode else ""


def write(path, text):
    path.write_text(text)
    return path


def write_program(path, script):
    write(path, f"#!/bin/sh\n{script}\n").chmod(0o755)


def systemd(name, text, folder):
    for unit in (SERVICE, TIMER):
        write(folder / Path(unit).name, (text if unit == name else read(unit)).replace(CLONE, str(ROOT)))
    # Without --recursive-errors, a misspelt key is only a warning.
    return objections(run("systemd-analyze", "verify", "--recursive-errors=no", folder / Path(name).name))


def cron(name, text, folder):
    if not Path("/etc/debian_version").exists():
        pytest.skip("only Debian's crontab is known to take -n for a dry run")
    return objections(run("crontab", "-n", write(folder / "crontab", text).name, cwd=folder))


def sbatch(name, text, folder):
    """sbatch calls its controller once it has accepted every option. Here that is our port, which refuses."""
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        config = write(folder / "slurm.conf", f"{SLURM_CONF}SlurmctldPort={ours.getsockname()[1]}\n")
        env = {"PATH": os.environ["PATH"], "SLURM_CONF": str(config)}
        said = objections(run("sbatch", "--test-only", input=text, env=env))
    return "" if "Unable to contact slurm controller" in said else said


def actionlint(name, text, folder):
    config = write(folder / "actionlint.yaml", "self-hosted-runner: {labels: [gpu]}")
    return objections(run("actionlint", "-config-file", config, "-", input=text, cwd=folder))


def cron_command(text):
    return text.splitlines()[-1].split(maxsplit=5)[5]


def start_script(text):
    pod = next(yaml.safe_load_all(text))["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    return pod["containers"][0]["args"][0]


def workflow_script(text):
    (job,) = yaml.safe_load(text)["jobs"].values()
    return job["steps"][-1]["run"]


def docker_script(text):
    return "\n".join(re.findall(r"^RUN (.*)", text.replace("\\\n", ""), re.MULTILINE))


SHELL_CODE = {
    "crontab": ("sh", cron_command),
    SBATCH: ("bash", str),
    PREPARE: ("bash", str),
    WORKFLOW: ("bash", workflow_script),
    GATE: ("bash", workflow_script),
    "kuberay/schedule.yaml": ("sh", start_script),
    "kuberay/Dockerfile": ("sh", docker_script),
}


def shellcheck(name, text, folder):
    shell, extract = SHELL_CODE[name]
    # SC1091: the file of secrets is not here to be read.
    return objections(run("shellcheck", "--shell", shell, "--exclude=SC1091", "-", input=extract(text)))


@pytest.mark.parametrize(
    ("validator", "name", "right", "wrong"),
    [
        (systemd, SERVICE, "KillMode=", "KilMode="),
        (systemd, TIMER, "01:17", "25:17"),
        (cron, "crontab", "17 1 *", "17 25 *"),
        (sbatch, SBATCH, "--gpus-per-node", "--gpu-per-node"),
        (sbatch, SBATCH, "B:TERM@", "B:TREM@"),
        (actionlint, WORKFLOW, "cancel-in-progress", "cancel-in-process"),
        (actionlint, GATE, "github.repository", "github.repo"),
        (shellcheck, GATE, '"$GITHUB_STEP_SUMMARY"', "$GITHUB_STEP_SUMMARY"),
        (shellcheck, "crontab", '2>"$HOME/kv-nightly.log"', "2>$HOME/kv-nightly.log"),
        (shellcheck, SBATCH, "\nfi\n", "\n"),
        (shellcheck, PREPARE, '"${versions[@]}"', "${versions[@]}"),
        (shellcheck, WORKFLOW, '"$GITHUB_STEP_SUMMARY"', "$GITHUB_STEP_SUMMARY"),
        (shellcheck, "kuberay/schedule.yaml", "esac", "done"),
        (shellcheck, "kuberay/Dockerfile", "'{}'", "'{}"),
    ],
)
def test_the_validator_accepts_the_file_and_refuses_a_broken_copy(validator, name, right, wrong, tmp_path):
    assert validator(name, read(name), tmp_path) == ""
    assert validator(name, read(name).replace(right, wrong), tmp_path)


@pytest.mark.parametrize("name", ["crontab", SBATCH, WORKFLOW])
def test_a_regression_keeps_its_exit_code_and_secrets_arrive_in_the_environment(name, tmp_path):
    write_program(tmp_path / "with-env", 'echo "$HF_TOKEN|$*"; exit 3')
    write(tmp_path / ".kv-nightly.env", "HF_TOKEN='made up'\n")
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    if name == WORKFLOW:
        env |= {"HF_TOKEN": "made up", "GITHUB_STEP_SUMMARY": "summary.md"}
    shell, extract = SHELL_CODE[name]
    result = run(shell, "-c", extract(read(name)).replace(CLONE, str(tmp_path)), env=env, cwd=tmp_path)
    assert result.returncode == 3
    assert result.stdout.startswith("made up|python -m orchestrator nightly +sweep=long_context ")
    assert result.stdout.count("made up") == 1


@pytest.mark.parametrize("code", [0, 1, 3])
def test_the_gate_compares_the_head_with_its_base_and_ends_as_the_sweep_did(code, tmp_path):
    write_program(tmp_path / "git", 'if [ "$3" = merge-base ]; then echo aaa; else echo bbb; fi')
    write_program(tmp_path / "with-env", f'echo "$*"; [ "$4" = compare ] || exit {code}')
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path), "ENGINE": "vllm"}
    env["GITHUB_STEP_SUMMARY"] = "summary.md"
    result = run("bash", "-ec", workflow_script(read(GATE)), env=env, cwd=tmp_path)
    assert result.returncode == code
    assert "backend=[vllm@./engine:aaa,vllm@./engine:bbb]" in result.stdout
    summary = (tmp_path / "summary.md").read_text()
    assert "compare vllm@./engine:aaa vllm@./engine:bbb --format markdown" in summary


@pytest.mark.parametrize("prepare_code", [0, 1])
def test_the_slurm_job_gets_the_cache_and_the_versions_that_were_prepared(prepare_code, tmp_path):
    prepare = f'echo "$*" >prepared; echo "grid.backend=[a b]"; echo compare.base=a; exit {prepare_code}'
    write_program(tmp_path / "with-env", f'if [ "$4" = prepare ]; then {prepare}; fi; printf "%s\\n" "$@"')
    write_program(tmp_path / "sbatch", 'shift; exec bash job "$@"')
    write(tmp_path / "job", read(SBATCH).replace(CLONE, str(tmp_path)))
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    result = run("bash", "-c", read(PREPARE).replace(CLONE, str(tmp_path)), env=env, cwd=tmp_path)
    job, cache_dir = result.stdout.splitlines(), (tmp_path / "prepared").read_text().split()[-1]
    if prepare_code:
        assert (result.returncode, job) == (1, [])
    else:
        assert (job[-2:], cache_dir in job) == (["grid.backend=[a b]", "compare.base=a"], True)


@pytest.mark.parametrize(
    ("state", "deleted"),
    [("", False), ("Initializing", False), ("Running", False), ("Complete", True), ("Failed", True)],
)
def test_the_cronjob_deletes_the_last_rayjob_only_once_it_has_ended(state, deleted, tmp_path):
    write_program(tmp_path / "kubectl", f'if [ "$1" = get ]; then echo {state}; else echo "$1"; fi')
    script = start_script(read("kuberay/schedule.yaml"))
    result = run("sh", "-ec", script, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert result.stdout.split() == ["delete"] * deleted + ["create"]
    assert f"rayjob {yaml.safe_load(read('kuberay/rayjob.yaml'))['metadata']['name']} " in script


def test_the_rayjob_is_never_retried_and_names_the_pinned_ray():
    job = yaml.safe_load(read("kuberay/rayjob.yaml"))["spec"]
    assert job["backoffLimit"] == 0
    assert f"ray=={job['rayClusterSpec']['rayVersion']}" in (ROOT / "requirements.lock").read_text().split()


def test_the_image_keeps_a_ray_head_from_querying_cloud_metadata():
    dockerfile = read("kuberay/Dockerfile")
    home = re.search(r"ENV HOME=(\S+)", dockerfile)[1]
    assert f"echo '{{}}' >{home}/ray_bootstrap_config.yaml" in dockerfile
    assert "RAY_USAGE_STATS_ENABLED=0" in dockerfile
    assert not re.search(rf"mountPath: {home}/?[}}\s]", read("kuberay/rayjob.yaml"))  # would hide the file


def test_the_image_copies_only_what_the_clone_has():
    copies = re.findall(r"^COPY (.*) \S+$", read("kuberay/Dockerfile"), re.MULTILINE)
    assert copies
    assert all((ROOT / source).exists() for sources in copies for source in sources.split())


@pytest.mark.parametrize(
    ("name", "limit", "unit_s"),
    [
        (SERVICE, r"TimeoutStartSec=(\d+)h", 3600),
        ("crontab", r" (\d+)h ", 3600),
        (SBATCH, r"--time=(\d+):", 3600),
        (WORKFLOW, r" (\d+)h ", 3600),
        (WORKFLOW, r"timeout-minutes: (\d+)", 60),
        (GATE, r" (\d+)h ", 3600),
        (GATE, r"timeout-minutes: (\d+)", 60),
        ("kuberay/rayjob.yaml", r"activeDeadlineSeconds: (\d+)", 1),
    ],
)
def test_the_hard_limit_leaves_time_to_save_after_the_budget(name, limit, unit_s):
    budget_s = int(re.search(r"timeouts\.sweep_s=(\d+)", read(name))[1])
    assert int(re.search(limit, read(name))[1]) * unit_s > budget_s + SAVE_S
