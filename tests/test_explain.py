"""Planted causes among harmless differences, found by putting them back."""

import json

import pytest
from helpers import FAKE_VLLM_PATH, fake_command, fake_vllm, one
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis.halving import fewest_that_suffice, most_that_start

STEADY = {
    "metrics": ["mean_tpot_ms"],
    "thresholds_pct": {"mean_tpot_ms": 20},
    "noise_pct": {"mean_tpot_ms": 2},
}
SLOW_PLUGIN = """
import time, fake_engine
def register():
    event = fake_engine.Handler.event
    fake_engine.Handler.event = lambda *a, **k: (time.sleep({delay_s}), event(*a, **k))
"""


@given(st.integers(0, 20), st.sets(st.integers(0, 20), min_size=1, max_size=3))
def test_halving_finds_exactly_the_causes_in_few_trials(further, causes):
    count, trials = max(causes) + 1 + further, []

    def suffice(suspects):
        trials.append(suspects)
        return causes <= set(suspects)

    assert set(fewest_that_suffice(list(range(count)), suffice)) == causes
    assert len(trials) <= 2 * len(causes) * count.bit_length()


def test_what_does_not_start_is_left_out_and_what_needs_a_later_suspect_is_kept():
    def start(suspects):
        return 5 not in suspects and (1 not in suspects or 6 in suspects)

    assert most_that_start(list(range(8)), start) == [0, 1, 2, 3, 4, 6, 7]


def site(folder, version, delay_s):
    """Packages of one version. One is a plugin, which delays every token."""
    for name in ("harmless", "kernels", "other"):
        (folder / f"{name}-{version}.dist-info").mkdir(parents=True)
        (folder / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (folder / f"{name}.py").write_text(SLOW_PLUGIN.format(delay_s=delay_s))
    entry = "[vllm.general_plugins]\nkernels = kernels:register\n"
    (folder / f"kernels-{version}.dist-info/entry_points.txt").write_text(entry)
    return f"{folder}:{FAKE_VLLM_PATH}"


def explain(project, old, new, *options):
    workload = {"output_len": 5, "requests": 1}
    project.write_sweep({"old": old, "new": new}, workload=workload, compare=STEADY, rounds=1)
    return project.cli("explain", "old", "new", *project.sweep, *options, code=3)


def test_a_slow_dependency_is_confirmed_and_the_same_command_resumes(project):
    common = {"trace": str(project.trace), "tpot_ms": 20}
    old = fake_vllm(env={"PYTHONPATH": site(project.folder / "old", 1, 0), "A": "1"}, **common)
    new = fake_vllm(env={"PYTHONPATH": site(project.folder / "new", 2, 0.04)}, **common)
    rows = json.loads(explain(project, old, new, "--format", "json").stdout)
    assert [(row["kind"], row["name"], row["confirmed"]) for row in rows] == [
        ("variable", "A", False),
        ("package", "kernels", True),
        ("package", "harmless", False),
        ("package", "other", False),
    ]
    assert one(rows, confirmed=True)["share_of_loss"] == pytest.approx(1, abs=0.2)

    launches = len(project.engines())
    report = explain(project, old, new, "--format", "markdown").stdout
    assert len(project.engines()) == launches
    assert "To get it back: install kernels==1." in report
    assert report.count("-m vllm.entrypoints.cli.main serve") == 2


def test_two_causes_share_the_loss_and_a_suspect_that_does_not_start_is_stepped_around(project):
    script = project.folder / "start.sh"
    script.write_text('case "$BROKEN$1" in 1new) exit 1;; esac; shift; exec "$@"')
    old = fake_command("--tpot-ms", 15, "--ttft-ms", 10, env={"BROKEN": "1"})
    new = fake_command("--tpot-ms=25", "--slower", 1.7, "--ttft-ms", 10)
    for name, backend in (("old", old), ("new", new)):
        backend["command"] = ["sh", str(script), name, *backend["command"]]
    done = explain(project, old, new, "--format", "json")
    rows = json.loads(done.stdout)
    assert [(row["name"], row["confirmed"]) for row in rows] == [
        ("--tpot-ms", True),
        ("--slower", True),
        ("BROKEN", False),
        ("program", False),
    ]
    assert [row["share_of_loss"] for row in rows[:2]] == pytest.approx([0.5, 0.5], abs=0.15)
    assert "does not run" in rows[2]["why_untried"]
    assert "To get it back: pass --tpot-ms 15; leave out --slower." in done.stderr


def test_what_no_suspect_explains_is_in_the_code(project):
    (project.folder / "slow").mkdir()
    edit = "import fake_engine as f\no = f.options\nf.options = lambda argv: o([*argv, '--slower', '2'])\n"
    (project.folder / "slow/sitecustomize.py").write_text(edit)
    new = fake_vllm(env={"PYTHONPATH": f"{project.folder}/slow:{FAKE_VLLM_PATH}", "A": "1"}, tpot_ms=20)
    printed = explain(project, fake_vllm(tpot_ms=20), new).stdout
    assert "Putting back 1 suspect did not help, so the cause is in the engine's code." in printed
    assert "attention 40.0% -> 70.0%" in printed
    assert "python -m orchestrator bisect" in printed


@pytest.mark.parametrize("recurs", [True, False])
def test_a_failure_has_a_cause_only_if_it_recurs_and_a_short_secret_stays_hidden(project, recurs):
    script, seen = project.folder / "start.sh", project.folder / "seen"
    fails = "true" if recurs else f"mkdir {seen}"
    script.write_text(f'if [ "$MY_API_KEY" = zq98y ] && {fails}; then exit 1; fi; exec "$@"')
    old, new = (fake_command(env={"MY_API_KEY": key}) for key in ("ab12x", "zq98y"))
    for backend in (old, new):
        backend["command"] = ["sh", str(script), *backend["command"]]
    report = explain(project, old, new, "--format", "markdown", "alternate_rounds=false", "ray.gpus=1").stdout
    assert ("its old value" in report, "ab12x" in report or "zq98y" in report) == (recurs, False)
