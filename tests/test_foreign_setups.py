"""Only repeats pool, and nothing in a result file is dropped without a word."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import RECORDINGS
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import UsageError
from orchestrator.store.foreign import read_results
from orchestrator.workflows.importing import read_backends

PRINTED = (RECORDINGS / "vllm-bench-serve.txt").read_text()
REQUESTS = 50


def run(tokens_per_s=500, input_len=1000, **more):
    return {
        "backend": "openai",
        "model_id": "acme/model",
        "request_rate": "inf",
        "duration": 100 * REQUESTS / tokens_per_s,
        "completed": REQUESTS,
        "total_input_tokens": round(REQUESTS * input_len),
        "total_output_tokens": 100 * REQUESTS,
        "request_throughput": tokens_per_s / 100,
        "output_throughput": tokens_per_s,
    } | more


def write(folder, files):
    for name, runs in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(map(json.dumps, runs if isinstance(runs, list) else [runs])))
    return folder


def throughputs(path):
    return [(cell.backend, cell.input_len, cell.output_throughput) for cell in read_results(path)[0]]


def test_two_engines_in_a_folder_are_two_backends_whatever_else_their_names_say(tmp_path):
    files = {
        "sgl-1000-100.json": run(342, 999.1),
        "sgl-2000-100.json": run(200, 1998.3),
        "vllm-1000-100.json": run(573),
        "vllm-2000-100-run1.json": run(290, 2000),
        "vllm-2000-100-run2.json": run(310, 2000),
    }
    assert throughputs(write(tmp_path, files)) == [
        ("sgl", 1000, 342),
        ("sgl", 2000, 200),
        ("vllm", 1000, 573),
        ("vllm", 2000, 300),
    ]


def test_engines_that_count_a_prompt_a_token_apart_are_still_set_side_by_side(tmp_path):
    write(tmp_path, {"old-1024.json": run(500, 1023), "new-1024.json": run(400, 1024)})
    cells = read_backends([str(tmp_path)], None, None)
    assert [(cell.backend, cell.input_len) for cell in cells] == [("new", 1023), ("old", 1023)]


@pytest.mark.parametrize(
    "names",
    [
        "base fp8",
        "vllm vllm-fp8",
        "tp1 tp2",
        "tp-1 tp-2",
        "v0/result v1/result",
        "chunk=1 chunk=2",
        "chunk-512 chunk-1024",
        "chunk-1000 chunk-2000",
        "x-1 x-2 x-4",
        "vllm-0.8.4 vllm-0.8.5",
        "llama2 llama3",
        "h100-run1 h200-run2",
        "a-on-b-off a-off-b-on",
        "ctx-131072 ctx-262144",
        "9fc2e1a 4be77d0",
        "旧 新",
    ],
)
def test_names_that_say_another_setup_are_never_averaged(tmp_path, names):
    write(tmp_path, {f"{name}.json": run() for name in names.split()})
    assert len({cell.backend for cell in read_results(tmp_path)[0]}) == len(names.split())


@pytest.mark.parametrize(
    "names",
    [
        "run1,Run-2,run_7",
        "1,2,3,5",
        "001,017",
        "base1,base2",
        "vllm-1000-100-1,vllm-1000-100-2",
        "tp2-0,tp2-1",
        "result,result-2,result (3)",
        "openai-infqps-m-20270102-130941,openai-infqps-m-20270103-091500",
        "2027-01-02T13:09:41/a,2027-02-11_09-15-00/a",
        "a-1799096017,a-1799097222",
        "sglang_1130_50_1000_100,sglang_1201_50_1000_100",
        "slurm-4711,slurm-4790",
        "seed=42,seed=1234",
    ],
)
def test_repeats_pool_as_launches(tmp_path, names):
    write(tmp_path, {f"{name}.json": run() for name in names.split(",")})
    (cell,), _ = read_results(tmp_path)
    assert (cell.backend, cell.launches) == (tmp_path.name, len(names.split(",")))


@pytest.mark.parametrize(
    ("first", "second", "backends"),
    [
        ({"framework": "vllm"}, {"framework": "sgl"}, ["vllm", "sgl"]),
        ({"label": "base"}, {"label": "tuned"}, ["base", "tuned"]),
        ({"max_num_seqs": 64}, {"max_num_seqs": 256}, ["max_num_seqs=64", "max_num_seqs=256"]),
        ({"low_latency": True}, {"low_latency": "False"}, ["low_latency=true", "low_latency=false"]),
        ({"total_gpus": 4}, {"total_gpus": 8}, ["total_gpus=4", "total_gpus=8"]),
        ({}, {"memory_share": 0.85}, ["default", "memory_share=0.85"]),
        (
            {"server_info": {"version": "0.5.1", "page_size": 1}},
            {"server_info": {"version": "0.5.2", "page_size": 64}},
            ["version=0.5.1", "version=0.5.2"],
        ),
        ({"url": "http://me:hunter22@a"}, {"url": "http://me:hunter22@b"}, ["url=f7b71b", "url=8d6c67"]),
    ],
)
def test_runs_in_one_file_that_say_another_setup_are_two_backends(tmp_path, first, second, backends):
    write(tmp_path, {"all.jsonl": [run(mean_ttft_ms=373, **first), run(mean_ttft_ms=766, **second)]})
    cells, _ = read_results(tmp_path / "all.jsonl")
    assert [(cell.backend, cell.mean_ttft_ms) for cell in cells] == list(
        zip(backends, (373, 766), strict=True)
    )


def test_two_engines_are_two_backends_even_at_other_loads(tmp_path):
    write(tmp_path, {"a.jsonl": [run(framework="vllm"), run(input_len=2000, framework="sgl")]})
    assert throughputs(tmp_path) == [("vllm", 1000, 500), ("sgl", 2000, 500)]


@pytest.mark.parametrize(
    ("names", "backends"),
    [
        ("vllm-1k sgl-2k", ["sgl", "vllm"]),
        ("a-1k b-1k x-2k y-4k", ["a", "b", "x", "y"]),
        ("m-1k m-2k m-fp8-1k", ["default", "default", "fp8"]),
        ("short-1k long-2k", ["r", "r"]),
    ],
)
def test_a_setup_need_not_share_a_load_with_another(tmp_path, names, backends):
    write(tmp_path / "r", {f"{name}.json": run(input_len=1024 * int(name[-2])) for name in names.split()})
    assert [cell.backend for cell in read_results(tmp_path / "r")[0]] == backends


def test_what_changes_with_every_run_is_no_setup(tmp_path):
    runs = [
        run(
            date=f"2027010{n}-120000",
            label=f"run{n}",
            run_number=n,
            max_concurrent_requests=40 + n,
            concurrency=31.5 + n,
            std_ttft_ms=n,
            input_lens=[n, 7],
            watts=312.123456 + n,
            server_info={"random_seed": n, "port": n, "api_key": f"key{n}", "internal_states": [{"a": n}]},
        )
        for n in (1, 2)
    ]
    (cell,), _ = read_results(write(tmp_path, {"a.jsonl": runs}))
    assert cell.rounds == 2


def test_a_log_is_told_apart_by_its_printed_arguments_and_backend(tmp_path):
    log = "".join(f"Namespace(seed={n}, dataset_name='{name}')\n{PRINTED}" for n, name in enumerate("aab"))
    (tmp_path / "a.log").write_text(log)
    cells, _ = read_results(tmp_path / "a.log")
    assert [(cell.backend, cell.rounds) for cell in cells] == [("dataset_name=a", 2), ("dataset_name=b", 1)]
    tables = [PRINTED.replace("Successful", f"Backend:  {name}\nSuccessful") for name in ("trt", "sglang")]
    (tmp_path / "b.log").write_text("".join(tables))
    assert [cell.backend for cell in read_results(tmp_path / "b.log")[0]] == ["trt", "sglang"]


@pytest.mark.parametrize("lengths", [(4096, 4160), (4096, 4097), (4090.3, 4153.8)])
def test_other_lengths_are_other_cells(tmp_path, lengths):
    write(tmp_path, {"r/1.json": run(1000, lengths[0]), "r/2.json": run(200, lengths[1])})
    cells = read_backends([str(tmp_path / "r")], None, None)
    assert [(cell.backend, cell.input_len, cell.output_throughput) for cell in cells] == [
        ("r", round(lengths[0]), 1000),
        ("r", round(lengths[1]), 200),
    ]


def test_replies_that_stop_by_themselves_may_differ_a_little_between_repeats(tmp_path):
    write(tmp_path, {"1.json": run(total_output_tokens=50_010), "2.json": run(total_output_tokens=50_760)})
    assert [cell.launches for cell in read_results(tmp_path)[0]] == [2]


def test_compare_matches_setups_by_name_and_lengths_one_to_one(quick_cli, tmp_path):
    for side, slow in (("old", 200), ("new", 100)):
        files = {"vllm.jsonl": [run(1000, 4096), run(slow, 4100)], "sgl.json": run(700, 4096)}
        write(tmp_path / side, files)
    rows = json.loads(quick_cli("compare", "old", "new", "--format", "json", code=3).out)
    assert [(row["input_len"], round(row["base"]), round(row["new"])) for row in rows] == [
        (4096, 700, 700),
        (4096, 1000, 1000),
        (4100, 200, 100),
    ]
    backends = {
        cell.backend for cell in read_backends([str(tmp_path / "old"), str(tmp_path / "new")], None, None)
    }
    assert backends == {"old-sgl", "old-vllm", "new-sgl", "new-vllm"}


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"input_len": 4160}, "input_len 4096 against 4160"),
        ({"burstiness": 0.2}, "burstiness None against 0.2"),
    ],
)
def test_compare_gives_no_verdict_across_loads(quick_cli, tmp_path, other, reason):
    load = {"input_len": 4096, "request_rate": 5, "burstiness": 1.0}
    write(tmp_path, {"a.json": run(1000, **load), "b.json": run(200, **load | other)})
    assert reason in " ".join(quick_cli("compare", "a.json", "b.json", code=1).out.split())


@pytest.mark.parametrize(
    "latencies",
    [
        {"median_ttft": 0.291, "median_tpot": 0.0336},
        {"median_ttft": 291, "median_tpot": 33.6},
        {"median_ttft_s": 0.291, "median_tpot_s": 0.0336},
        {"p50_ttft_ms": 291, "p50_tpot_ms": 33.6},
    ],
)
def test_latencies_are_read_in_the_unit_that_they_have(tmp_path, latencies):
    (cell,), _ = read_results(write(tmp_path, {"a.json": run(**latencies)}))
    assert (cell.median_ttft_ms, cell.median_tpot_ms) == pytest.approx((291, 33.6))


def test_a_latency_that_fits_either_unit_is_refused_with_the_fix(tmp_path):
    with pytest.raises(UsageError, match=r"line 1: p99_ttft may be in seconds or milliseconds; .* _s or _ms"):
        read_results(write(tmp_path, {"a.json": run(p99_ttft=2.07)}))


def test_all_that_is_left_out_is_named(tmp_path):
    files = {
        "1.jsonl": [run(p95_ttft_ms=5, mean_ttft_ms=4), {"error": "refused"}],
        "2.json": run(),
        "t.csv": {},
    }
    said = "\n".join(read_results(write(tmp_path, files))[1])
    for expected in (
        "1.jsonl: no benchmark result at line 2",
        "t.csv",
        "p95_ttft_ms",
        "have them: mean_ttft_ms",
    ):
        assert expected in said


@settings(max_examples=40)
@given(
    st.dictionaries(
        st.tuples(st.sampled_from(["vllm", "sgl", "trt-fp8"]), st.sampled_from([128, 4096, 4097, 4160])),
        st.lists(st.integers(1, 10_000), min_size=1, max_size=3),
        min_size=1,
    ),
    st.sampled_from(["{0}-{1}-run{2}.json", "{0}/in{1}/{2}.json", "{0}_{1}_2027010{2}-120000.jsonl"]),
)
def test_each_cell_is_the_mean_of_its_own_repeats_and_of_nothing_else(measured, layout):
    files = {
        layout.format(engine, length, repeat): run(tokens_per_s, length, framework=engine)
        for (engine, length), repeats in measured.items()
        for repeat, tokens_per_s in enumerate(repeats, 1)
    }
    with tempfile.TemporaryDirectory() as folder:
        cells, _ = read_results(write(Path(folder), files))
    found = sorted((cell.input_len, cell.per_launch["output_throughput"]) for cell in cells)
    assert found == sorted((length, repeats) for (_, length), repeats in measured.items())
    assert len({cell.backend for cell in cells}) == len({engine for engine, _ in measured})


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["unit", "a"]), inner),
    max_leaves=3,
)
KEYS = [*run(), "label", "server_info", "median_ttft", "burstiness", "max_concurrency", "benchmarks", "x"]


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(KEYS), ANY_JSON, max_size=3))
def test_any_values_in_a_result_give_cells_or_a_message(changes):
    with tempfile.TemporaryDirectory() as folder, suppress(UsageError):
        cells, _ = read_results(write(Path(folder), {"a.jsonl": [run(), run() | changes]}))
        assert all(cell.status in ("ok", "invalid") for cell in cells)
