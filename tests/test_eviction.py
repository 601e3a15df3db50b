"""Methods from files, the serving bound, and the answer that joins a press to it."""

import json
import re
import sys

import pytest
import yaml
from helpers import FAKES, fake_vllm, one
from test_compression_sweeps import local_model

from orchestrator.config.catalog import Catalog

PRESSES = "fake_press_server:FakePresses"


def write_method(folder, name, **keys):
    (folder / "compression").mkdir(exist_ok=True)
    (folder / f"compression/{name}.yaml").write_text(yaml.safe_dump(keys))


def test_a_press_is_asked_until_it_is_judged_and_joined_to_the_bound_of_its_rate(project):
    project.env["PYTHONPATH"] = f"{FAKES}:{project.env.get('PYTHONPATH', '')}"
    write_method(project.folder, "cut", kind="evict", backends=[PRESSES], request={"rate": "{{ rate }}"})
    backends = {
        "presses": {"kind": PRESSES, "python": sys.executable, "args": {"ttft_ms": 0, "tpot_ms": 0}},
        "server": fake_vllm(tpot_ms=8, trace=str(project.trace)),
    }
    grid = {
        "model": [local_model(project, "m")],
        "input_len": [480],
        "compression": [1, "cut:2..8", "bound:2..8"],
    }
    project.write_sweep(
        backends,
        grid,
        {"requests": 4, "output_len": 20},
        dummy_weights=False,
        kv_budget=f"{768 * 23040}B",  # one whole prompt
        rounds=1,
        compare={"max_launches": 3},
    )
    printed = " ".join(project.run("ray.gpus=2").stdout.split())
    rows = project.export()
    presses = [row for row in rows if row["backend"] == "presses"]
    assert [row["compression_method"] for row in rows] == [
        *("none", "cut:2", "cut:4", "cut:8"),
        *("none", "bound:2", "bound:4", "bound:8"),
    ]
    assert [(row["compression_rate_observed"], row["output_throughput"]) for row in presses] == [
        (rate, None) for rate in (1, 2, 4, 8)
    ]
    assert [row["recall_items"] for row in presses] == [72, 72, 72, 36]
    assert [row["retrieval_accuracy_question_unknown"] for row in presses] == [1, 1, 0, 0]
    assert [row["probability_drift"] for row in presses] == [None, 0, 0, pytest.approx(0.905, abs=0.001)]

    bound = one(rows, compression_method="bound:4")
    assert (bound["mean_input_tokens"], bound["completed"], bound["recall_items"]) == (480, 12, None)
    sent = {(len(r["prompt"]), r["max_tokens"]) for r in project.engines()[0]["requests"][1:]}
    assert sent == {(480, 20), (240, 1), (240, 20), (360, 1), (120, 20), (420, 1), (60, 20)}
    known = r"cut keeps its recall up to 4x \(100% against 100%\), a rate .*? most ([\d.]+)x \(.*?\) on"
    gain = float(re.search(rf"{known}[^;]*; it loses recall at 8x \(0% against 100%\)", printed)[1])
    plain = one(rows, backend="server", compression=1)
    assert gain > 1.5
    assert gain == pytest.approx(bound["output_throughput"] / plain["output_throughput"], rel=0.1)
    assert "With the question unknown, it keeps its recall up to 2x" in printed
    assert "pays" not in printed

    assert "damaged" not in project.cli("resume", "latest").stderr
    project.cli("rebuild", "latest")
    assert [row["recall_items"] for row in project.export()[:4]] == [72, 72, 72, 36]
    verdicts = json.loads(project.cli("compare", "latest", "latest", "--format", "json").stdout)
    assert "incomparable" not in {verdict["verdict"] for verdict in verdicts}
    page = (project.folder / project.cli("report", "latest").stdout.strip()).read_text()
    for title in ("with the question unknown", "Observed rate", "could buy in serving"):
        assert title in page


def test_a_bare_rate_is_a_press_on_kvpress_and_a_bound_where_an_engine_has_nothing_near(plan):
    grid = ["model=qwen3-8b", "backend=[kvpress,vllm]", "compression=[1..16]", "assume_gpu=h100"]
    assert [row["compression_method"] for row in plan(*grid)] == [
        *("none", *(f"expected_attention:{rate}" for rate in (2, 4, 8, 16))),
        *("none", "fp8", "int4", "bound:8", "bound:16"),
    ]
    assert [row["status"] for row in plan(*grid, "serving_bound=false")][-3:] == ["planned", *["skipped"] * 2]


def test_every_shipped_press_is_planned_at_its_rate(plan):
    names = [
        name
        for name in Catalog().files("compression")
        if Catalog().load("compression", name).get("backends") == ["kvpress"]
    ]
    rows = plan(
        "model=qwen3-8b", "backend=kvpress", f"compression=[{','.join(f'{name}:4' for name in names)}]"
    )
    assert [(row["status"], row["compression_rate"]) for row in rows] == [("planned", 4)] * 9


@pytest.mark.parametrize("load", ["workload.api=chat", "workload.prefix_ratio=0.5"])
def test_the_bound_is_not_given_for_prompts_that_it_cannot_split(plan, load):
    (row,) = plan("model=qwen3-8b", "backend=vllm", "compression=bound:4", load)
    assert (row["status"], row["reason"].startswith("the serving bound")) == ("skipped", True)


def test_a_file_gives_arguments_variables_and_bytes_by_the_rate_and_each_gets_its_launch(project):
    write_method(
        project.folder,
        "narrow",
        kind="shrink",
        backends=["vllm"],
        engine_args={"kernel": "BITS_{{ 16 // rate }}"},
        env={"MY_RATE": "{{ rate }}"},
        kept="{{ head_bytes / rate + 32 }}",
    )
    project.write_sweep({"fake": fake_vllm(trace=str(project.trace))}, {"compression": ["narrow:2..4"]})
    project.run("ray.gpus=1")
    started = {(engine["args"]["kernel"], engine["env"]["MY_RATE"]) for engine in project.engines()}
    assert started == {("BITS_8", "2"), ("BITS_4", "4")}
    assert [row["compression_rate"] for row in project.export()] == [256 / 160, 256 / 96]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"kept": "{{ input_length / rate }}"}, "here it may use rate, input_len"),
        ({"kept": "{{ input_len / (rate - 2) }}"}, "division by zero"),
        ({"kept": "half"}, "must give a number"),
        ({"request": {"n": "{{ rate.__class__ }}"}}, "cannot work out"),
        ({"kind": "no_such_module:Mine"}, "cannot import no_such_module:Mine"),
        ({"kind": "json:JSONDecoder"}, "must be a subclass of Method"),
    ],
)
def test_a_mistake_in_a_methods_file_is_named_by_plan(tmp_path, quick_cli, keys, said):
    write_method(tmp_path, "mine", **{"kind": "evict", "backends": ["vllm"], **keys})
    words = ["--config-dir", tmp_path, "model=qwen3-8b", "backend=vllm", "compression=mine:2"]
    assert said in " ".join(quick_cli("plan", *words, code=2).err.split())


def test_a_range_of_rates_that_doubling_does_not_reach_is_refused(quick_cli):
    words = ["model=qwen3-8b", "backend=kvpress", "compression=snapkv:2..10"]
    assert "doubling 2 must lead to 10" in quick_cli("plan", *words, code=2).err


@pytest.mark.parametrize("steady_state", [False, True])
def test_the_bound_waits_for_the_evicted_part_however_soon_the_reply_ends(project, steady_state):
    backend = fake_vllm(ttft_ms=0, tpot_ms=0, long_prefill_ms=100)
    workload = {"concurrency": 2, "steady_state": steady_state}
    project.write_sweep(
        {"fake": backend}, {"input_len": [512], "compression": ["bound:8"]}, workload, rounds=1
    )
    project.run("ray.gpus=1")
    (row,) = project.export()
    assert (row["mean_e2el_ms"] > 90, row["request_throughput"] < 2 / 0.09) == (True, True)
