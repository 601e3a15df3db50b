import json

import pytest
from helpers import RECORDINGS, put_empty_database

from orchestrator.report.formats import result_rows
from orchestrator.store.foreign import read_results

SAVED = json.loads((RECORDINGS / "vllm-bench-serve.json").read_text())
PRINTED = (RECORDINGS / "vllm-bench-serve.txt").read_text()
SGLANG = {"backend": "sglang", "request_rate": float("inf"), "completed": 32, "total_input_tokens": 32768}
SGLANG |= {
    "total_output_tokens": 8192,
    "output_throughput": 3899.44,
    "total_throughput": 19497.22,
    "mean_ttft_ms": 472.5,
}
SGLANG |= {"mean_e2e_latency_ms": 2082.0, "server_info": {"version": "0.5.16", "api_key": "hunter22"}}


def save(folder, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{len(list(folder.iterdir()))}.json").write_text(json.dumps(SAVED | changes))


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return result_rows(read_results(tmp_path / name)[0])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps(SAVED)),
        ("b.JSON", "\ufeff" + json.dumps([SAVED], indent=2).replace("\n", "\r\n")),
        ("c.txt", PRINTED),
        ("d.log", PRINTED.replace("Total token", "Total Token").replace("\n", "\r\n> ")),
        ("e.jsonl", json.dumps(SGLANG)),
    ],
)
def test_each_tools_form_gives_the_same_cell(tmp_path, name, text):
    (row,) = read(tmp_path, name, text)
    assert [row[key] for key in ("input_len", "output_len", "requests", "rate", "status")] == [
        1024,
        256,
        32,
        None,
        "ok",
    ]
    figures = [row[key] for key in ("output_throughput", "total_token_throughput", "mean_ttft_ms")]
    assert figures == pytest.approx([3899.44, 19497.22, 472.5], abs=0.01)
    assert "hunter22" not in repr(row)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.json",
            '{"elapsed_time": 4, "num_requests": 10, "requests_per_second": 2.5, "tokens_per_second": 900}',
        ),
        ("old.txt", "Throughput: 2.50 requests/s, 900.00 tokens/s"),
        ("new.txt", "Throughput: 2.50 requests/s, 900.00 total tokens/s, 300.00 output tokens/s"),
    ],
)
def test_offline_throughput_counts_input_tokens_too(tmp_path, name, text):
    (row,) = read(tmp_path, name, text)
    assert (row["request_throughput"], row["total_token_throughput"], row["client"]) == (2.5, 900, "offline")
    assert row["output_throughput"] == (300 if name == "new.txt" else None)


def test_runs_in_one_file_are_one_launch_and_other_lengths_are_other_cells(tmp_path):
    runs = [SGLANG, SGLANG | {"total_input_tokens": 32700}, SGLANG | {"total_input_tokens": 64000}]
    short, long = read(tmp_path, "a.jsonl", "\n".join(map(json.dumps, runs)))
    assert (short["rounds"], short["launches"], short["mean_e2el_ms"], long["input_len"]) == (
        2,
        1,
        2082,
        2000,
    )
    assert read(tmp_path, "b.txt", PRINTED * 3)[0]["rounds"] == 3


def test_a_folder_has_a_launch_for_each_file_but_not_for_copies_or_a_warm_up(tmp_path):
    for name in ("run=0.json", "run=1.json", "summary.json", "run=0.pytorch.json", "warmup.json"):
        (tmp_path / name).write_text(json.dumps(SAVED))
    (row,), remarks = read_results(tmp_path)
    assert row.launches == 2
    assert remarks[0].endswith("run=0.pytorch.json, summary.json, warmup.json")


def test_the_combinations_of_a_vllm_sweep_are_never_averaged(tmp_path):
    for concurrency in (4, 8):
        save(
            tmp_path / f"SERVE--max_num_seqs=8-BENCH--max_concurrency={concurrency}",
            max_concurrency=concurrency,
        )
    assert len(read_results(tmp_path)[0]) == 2
    save(tmp_path / "SERVE--max_num_seqs=2-BENCH--max_concurrency=8", max_concurrency=8)
    cells = [(cell.backend, cell.concurrency) for cell in read_results(tmp_path)[0]]
    assert cells == [("seqs=2", 8), ("seqs=8", 4), ("seqs=8", 8)]


def test_variants_in_subfolders_are_backends_of_their_own_and_their_crossing_is_named(quick_cli, tmp_path):
    for name, throughputs in {"0.8": (1134.17, 527.55), "0.9": (1000, 865.80)}.items():
        for length, throughput in zip((3000, 6000), throughputs, strict=True):
            tokens = 32 * length + (64 if name == "0.9" else 0)
            save(
                tmp_path / "both" / name,
                total_input_tokens=tokens,
                output_throughput=throughput,
                model_id=name,
            )
    put_empty_database(tmp_path / "elsewhere")
    quick_cli(
        "import",
        "both/0.8",
        "both/0.9",
        "--model",
        "r1",
        "output_dir=elsewhere",
        "compare.noise_pct.output_throughput=1.3",
    )
    said = quick_cli("export", "latest", "output_dir=elsewhere").out
    assert "0.8 leads up to about 3,500 input tokens, then 0.9. Quality not measured" in said
    assert "both be the backend x" in quick_cli("import", "both/0.8", "both/0.9", "--backend=x", code=2).err
    for name in ("variants/v0", "variants/v1", "repeats/Run-1", "repeats/run_2"):
        save(tmp_path / name)
    assert [cell.backend for cell in read_results(tmp_path / "variants")[0]] == ["v0", "v1"]
    assert read_results(tmp_path / "repeats")[0][0].launches == 2


def test_imported_open_loops_get_their_findings_and_lose_an_impossible_itl(quick_cli, tmp_path):
    load = {"request_rate": 1, "completed": 1000, "num_prompts": 1000, "mean_tpot_ms": 44, "mean_itl_ms": 44}
    save(tmp_path / "gqa", **load, request_throughput=0.97, mean_ttft_ms=360, mean_e2el_ms=None)
    load["mean_itl_ms"] = 22_000
    save(tmp_path / "mla", **load, request_throughput=0.9, mean_ttft_ms=16_800, mean_e2el_ms=60_000)
    put_empty_database(tmp_path / "runs")
    quick_cli("import", "gqa", "mla")
    rows = json.loads(quick_cli("export", "--format", "json").out)
    assert [(row["findings"], row["mean_itl_ms"]) for row in rows] == [
        (["load_bound"], 44),
        (["overloaded"], None),
    ]
    assert "the folder is ./gqa" in quick_cli("compare", "gqa", "mla", code=3).err


def test_a_rounded_request_rate_does_not_make_two_offline_runs_incomparable(quick_cli, tmp_path):
    for name, figures in {"a": (0.04, 1299.14, 649.57), "b": (0.03, 835.18, 417.59)}.items():
        line = "Throughput: {} requests/s, {} total tokens/s, {} output tokens/s".format(*figures)
        (tmp_path / f"{name}.txt").write_text(line)
    assert "-35.7%" in quick_cli("compare", "a.txt", "b.txt", code=3).out


def test_failed_requests_and_other_workloads_never_give_a_regression(quick_cli, tmp_path):
    slow = SAVED | {"output_throughput": 100}
    files = {
        "base": SAVED,
        "failing": slow | {"completed": 31, "failed": 1},
        "paced": slow | {"request_rate": 2},
        "slow": slow,
    }
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content | {"model_id": "[a](b) | <i> @all"}))
    assert "regressed" not in quick_cli("compare", "base.json", "failing.json", code=1).out
    assert (
        "other workload: rate None against 2.0" in quick_cli("compare", "base.json", "paced.json", code=1).out
    )
    markdown = quick_cli("compare", "base.json", "slow.json", "--format", "markdown", code=3).out
    assert (
        "| \\[a\\](b) \\| \\<i> @\u200ball base -> slow in=1024 | output_throughput (tokens/s) | "
        "3,899 | 100.0 | -97.4% |" in markdown
    )


def test_imported_results_are_sweeps_like_any_other(quick_cli, tmp_path):
    for version, throughput in (("1", 4000), ("2", 2000)):
        (tmp_path / "r.json").write_text(json.dumps(SAVED | {"output_throughput": throughput}))
        sweep_id = quick_cli("import", "r.json", "--backend", f"=x@{version}").out.strip()
    assert ",'=x@2,1024," in quick_cli("export", sweep_id, "--format", "csv").out
    assert "2,000" in quick_cli("export", "latest").out
    assert "1 regressed" in quick_cli("compare", "=x@1", "=x@2", code=3).out
    assert "step -50.0%" in quick_cli("history", code=3).out
    quick_cli("history", "--accept", "latest")
    assert "accepted" in quick_cli("history").out
    assert "regressed" not in quick_cli("compare", "baseline", "r.json").out
    assert "did you mean 'latest'" in quick_cli("compare", "lastest", "latest", code=2).err


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"a": 1}', "has no result"), ('\n{"request_throughput": "fast"}', "line 2"), ("{", "not valid JSON")],
)
def test_a_bad_file_is_named(quick_cli, tmp_path, text, message):
    (tmp_path / "r.json").write_text(text)
    assert message in quick_cli("import", "r.json", code=2).err
    assert not (tmp_path / "runs").exists()


def test_offline_runs_of_different_lengths_are_not_one_workload(quick_cli, tmp_path):
    for name, requests_per_s in (("short.json", 10), ("long.json", 2)):
        (tmp_path / name).write_text(
            json.dumps({"requests_per_second": requests_per_s, "tokens_per_second": 10_000})
        )
    assert "request_len 1000 against 5000" in quick_cli("compare", "short.json", "long.json", code=1).out
    assert len(read_results(tmp_path)[0]) == 2


def test_two_out_of_three_imported_backends_still_show_the_cells_that_one_lacks(quick_cli, tmp_path):
    for name, concurrencies in {"a": (1, 2), "b": (1, 4), "c": (1, 2)}.items():
        for concurrency in concurrencies:
            save(tmp_path / "all" / name, max_concurrency=concurrency)
    put_empty_database(tmp_path / "runs")
    quick_cli("import", "all/a", "all/b", "all/c")
    found = json.loads(quick_cli("compare", "a", "b", "--format", "json").out)
    assert {(row["concurrency"], row["reason"]) for row in found} == {
        (1, None),
        (4, "missing in base"),
        (2, "missing in new"),
    }
