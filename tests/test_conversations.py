"""Conversations and images, through the real command line."""

import json

import pytest
from helpers import fake_vllm, one, running_engine
from PIL import Image

from orchestrator.engines import engine_for
from orchestrator.load.table import read_requests
from orchestrator.worker.sampler import parse_series

MT_BENCH = [
    {"question_id": 0, "turns": ["Name three rivers.", "Which is the longest?"]},
    {"question_id": 1, "turns": ["Only one question."]},
]


def requests_of(project):
    (file,) = project.folder.glob("runs/**/artifacts/requests.parquet")
    return read_requests(file.read_bytes()).to_pandas().query("not warmup")


def test_later_turns_hit_the_cache_until_it_is_too_small_and_fp8_keeps_them_warm(project):
    workload = {"turns": 3, "later_input_len": 32, "requests": 4, "output_len": 4, "think_time_s": 0.05}
    grid = {"input_len": [320], "compression": [1, 2], "concurrency": [1, 4]}
    project.write_sweep({"fake": fake_vllm()}, grid, workload, kv_budget=f"{850 * 23040}B", rounds=1)
    project.run("ray.gpus=2")
    rows = project.export()
    alone, crowded = (one(rows, compression=1, concurrency=slots) for slots in (1, 4))
    assert (alone["completed"], alone["by_turn"]["mean_input_tokens"]) == (12, [320, 356, 392])
    assert alone["prefix_cache_hit_ratio_expected"] == pytest.approx((323 + 359) / 1068)
    assert alone["prefix_cache_hit_ratio"] == pytest.approx((320 + 352) / 1068)
    assert alone["by_turn"]["prefix_cache_hit_ratio"] == pytest.approx([0, 320 / 356, 352 / 392], abs=0.001)
    assert ["history_evicted" in row["findings"] for row in rows] == [False, True, False, False]
    assert "4 open conversations grow to 1,584 tokens" in crowded["finding_details"]["history_evicted"]
    assert "more_history_kept" in one(rows, compression=2, concurrency=4)["findings"]
    page = (project.folder / project.cli("report", "latest").stdout.strip()).read_text()
    assert "Conversations by turn" in page


@pytest.mark.parametrize("load", [{"concurrency": 2, "steady_state": True}, {"rate": 5}])
def test_a_turn_waits_for_its_think_time_which_is_in_no_latency(project, load):
    workload = {"turns": 3, "think_time_s": 0.2, "output_len": 2, "api": "chat", **load}
    with running_engine("--ttft-ms", 50) as engine:
        project.write_sweep({"up": {"kind": "endpoint", "url": engine.url}}, {}, workload, rounds=1)
        project.run()
    (row,) = project.export()
    assert (row["completed"], row["mean_ttft_ms"] < 150) == (12, True)
    for _, turns in requests_of(project).groupby("request"):
        pauses_s = turns.start_s.diff() - turns.e2el_ms.shift() / 1e3
        assert (list(turns.turn), pauses_s.min() >= 0.2) == ([1, 2, 3], True)
    if "concurrency" in load:  # each of two slots serves three turns, with two pauses between them
        assert row["request_throughput"] == pytest.approx(6 / (0.4 + 3 * row["mean_e2el_ms"] / 1e3), rel=0.1)
    else:
        assert "load_bound" in row["findings"]
    last = max(engine.bodies, key=lambda body: len(body["messages"]))["messages"]
    assert [message["role"] for message in last] == ["user", "assistant", "user", "assistant", "user"]
    assert last[1]["content"] == " a a"


def test_a_file_gives_the_conversations_that_have_enough_turns(project, quick_cli):
    file = project.folder / "question.jsonl"
    file.write_text("\n".join(map(json.dumps, MT_BENCH)))
    workload = {"prompts": str(file), "turns": 2, "requests": None, "output_len": 2}
    with running_engine() as engine:
        backends = {"up": {"kind": "endpoint", "url": engine.url}}
        project.write_sweep(backends, {"input_len": None}, workload, rounds=1)
        project.run()
    assert engine.bodies[-1]["prompt"].endswith("Name three rivers. a a\n\nWhich is the longest?")
    assert project.export()[0]["completed"] == 2
    refused = quick_cli("plan", *project.sweep, "workload.turns=3", code=2)
    assert "no conversations of 3 turns" in " ".join(refused.err.split())


def test_hits_from_an_offloaded_cache_are_told_apart_on_both_engines():
    def hits(kind, *lines):
        sample = engine_for(kind).sample(parse_series([line.encode() for line in lines]))
        return sample.cached_tokens_total, sample.offloaded_tokens_total

    by_source = {"device": 70, "host": 20, "storage_file": 10}
    lines = [f'sglang:cached_tokens_total{{cache_source="{name}"}} {n}' for name, n in by_source.items()]
    assert hits("sglang", *lines) == (100, 30)
    by_source = {"local_compute": 900, "local_cache_hit": 70, "external_kv_transfer": 30}
    lines = [f'vllm:prompt_tokens_by_source_total{{source="{name}"}} {n}' for name, n in by_source.items()]
    assert hits(
        "vllm", *lines, "vllm:prompt_tokens_cached_total 100", "vllm:prefix_cache_hits_total 700"
    ) == (100, 30)


def test_synthetic_images_are_axes_and_a_server_that_ignores_them_is_not_measured(project):
    grid = {"images": [0, 2], "image_size": [64, "128x64"]}
    with running_engine() as seeing, running_engine("--blind") as blind:
        backends = {"sees": seeing, "blind": blind}
        project.write_sweep(
            {name: {"kind": "endpoint", "url": up.url} for name, up in backends.items()}, grid
        )
        project.run(code=1)
    rows = project.export()
    assert [(row["image_size"], row["image_tokens"], row["mean_input_tokens"]) for row in rows[:3]] == [
        (None, None, 64),
        ("64x64", 8, 72),
        ("128x64", 16, 80),
    ]
    assert [row["status"] for row in rows[3:]] == ["ok", "failed", "failed"]
    contents = [body["messages"][0]["content"] for body in seeing.bodies if "messages" in body]
    urls = [part["image_url"]["url"] for parts in contents if isinstance(parts, list) for part in parts[1:]]
    assert len(set(urls)) == len(urls) > 40


def test_the_images_of_a_file_are_sent_and_never_twice_alike(project):
    Image.new("RGB", (64, 64), "red").save(project.folder / "a.jpg")
    Image.new("P", (128, 64)).save(project.folder / "b.png")
    parts = [{"type": "image_url", "image_url": {"url": "b.png"}}, {"type": "text", "text": "What is it?"}]
    records = [
        {"image": "a.jpg", "conversations": [{"from": "human", "value": "<image>\nWhat is it?"}]},
        {"messages": [{"role": "user", "content": parts}]},
    ]
    (project.folder / "seen.json").write_text(json.dumps(records))
    with running_engine() as engine:
        backends = {"up": {"kind": "endpoint", "url": engine.url}}
        project.write_sweep(backends, {"input_len": None}, {"prompts": "seen.json"})
        project.run()
    assert project.export()[0]["mean_input_tokens"] == 5 + 4 + 3 + (4 + 8) / 2  # template, tag, text, image
    urls = [body["messages"][0]["content"][1]["image_url"]["url"] for body in engine.bodies[-8:]]
    assert len(set(urls)) == 8


@pytest.mark.parametrize(
    ("image", "said"),
    [
        ("gone.png", "there is no image at"),
        ("p.jsonl", "cannot read the image"),
        ("https://a.invalid/b", "save it"),
    ],
)
def test_an_image_that_cannot_be_sent_is_named_with_its_line(tmp_path, quick_cli, image, said):
    (tmp_path / "p.jsonl").write_text("\n" + json.dumps({"prompt": "What is it?", "image": image}))
    refused = quick_cli("plan", "model=qwen2.5-vl-3b", "backend=vllm", "workload.prompts=p.jsonl", code=2)
    assert ("line 2" in refused.err, said in " ".join(refused.err.split())) == (True, True)


def test_a_model_without_eyes_is_skipped_before_it_starts(plan):
    rows = plan("model=[qwen3-8b,qwen2.5-vl-3b]", "backend=vllm", "workload.images=1")
    assert [(row["status"], row["api"]) for row in rows] == [("skipped", "chat"), ("planned", "chat")]
