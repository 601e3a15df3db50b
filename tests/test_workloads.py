"""Every workload, through the real command line."""

import datetime
import ipaddress
import json

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from helpers import Project, fake_command, one, running_engine

from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.load.prompts import Prompter
from orchestrator.load.schedule import schedule
from orchestrator.load.target import Target
from orchestrator.records.method import Method
from orchestrator.records.plan import Hardware
from orchestrator.worker.rate_search import Trial, best_rate, caveat, next_rate
from orchestrator.workflows.planning import plan_of

SLOW = ("--ttft-ms", 100)  # so that a busy test machine's lag is no large share
MOONCAKE = [
    {"timestamp": 1000 + 100 * n, "input_length": 1100, "output_length": 3 + n, "hash_ids": [0, 1, 2 + n]}
    for n in range(4)
]
PROMPT_FILES = {
    "share.json": json.dumps(
        [
            {"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": "x" * 20}]}
            for q in ("one?", "two?")
        ]
    ),
    "lines.jsonl": '{"prompt": "one?", "output_len": 5}\n{"prompt": "two?", "output_len": 5}\n',
    "table.csv": "prompt,output_len\none?,5\ntwo?,5\n",
    "plain.txt": "one?\ntwo?\n",
}


def load_of(*overrides):
    return (
        plan_of(
            compose(["model=qwen2.5-7b", "backend=vllm", *overrides], Catalog()), Catalog(), Hardware(True)
        )
        .cells[0]
        .load
    )


def run(project, flags=(), grid=None, workload=None, code=0, **settings):
    project.write_sweep(
        {"fake": fake_command(*SLOW, "--trace", project.trace, *flags)}, grid, workload, **settings
    )
    project.result = project.run(code=code)
    return project.export(), project.engines()[-1]["requests"]


def test_synthetic_prompts_on_both_apis_with_ranges_and_shared_prefixes(project):
    grid = {
        "input_len": [640],
        "api": ["completions", "chat"],
        "prefix_ratio": [0, 0.5],
        "input_range_ratio": [0, 0.2],
    }
    extra = {"top_k": 1, "repetition_penalty": None, "user": 'x"\r\n'}
    rows, sent = run(project, grid=grid, workload={"concurrency": 2, "prefixes": 3, "extra_body": extra})
    assert [row["status"] for row in rows] == ["ok"] * 8
    for row in rows:
        assert (row["mean_input_tokens"] == 640) == (row["input_range_ratio"] == 0)
        assert row["prefix_cache_hit_ratio"] == pytest.approx(row["prefix_ratio"], abs=0.03)
        assert row["prompt_format"] == ("text" if row["api"] == "chat" else "token ids")
    sampling = {
        "temperature": 0,
        "top_p": 1,
        "frequency_penalty": 0,
        "presence_penalty": 0,
        "ignore_eos": True,
    }
    assert all((sampling | {"top_k": 1, "user": extra["user"]}).items() <= body.items() for body in sent)
    assert not any("repetition_penalty" in body for body in sent)
    assert set(rows[0]["thin_percentiles"]) >= {"p90_ttft_ms", "p99_ttft_ms"}
    assert "p90_itl_ms" not in rows[0]["thin_percentiles"]
    assert "* Rests on too few requests" in project.result.stdout


def test_open_loop_with_goodput_on_a_server_that_takes_only_text(project):
    grid = {"burstiness": [1, 0.3, "constant"], "max_ttft_ms": [50, 5000]}
    rows, sent = run(project, ["--text-only"], grid, {"rate": 20}, rounds=1)
    for row in rows:
        assert (row["status"], row["prompt_format"], row["mean_input_tokens"]) == ("ok", "text", 64)
        assert row["request_throughput"] <= 4 / (3 / 20 + 0.1)
        assert row["request_goodput"] == (0 if row["max_ttft_ms"] == 50 else row["request_throughput"])
        assert row["mean_dispatch_lag_ms"] >= 0
    assert all(isinstance(body["prompt"], str) for body in sent)


def test_the_search_finds_the_rate_of_a_server_that_serves_one_request_at_a_time(project):
    workload = {"rate": "search", "burstiness": "constant", "requests": 5, "output_len": 1}
    rows, _ = run(project, ["--serial"], {"max_ttft_ms": [50, 150]}, workload, rounds=1)
    assert len(project.engines()) == 1
    never, found = rows
    assert (never["max_rate"], never["attainment"], "no rate met" in never["note"]) == (None, 0, True)
    assert 5 < found["max_rate"] <= 10


def test_traces_are_replayed_with_their_times_lengths_and_prefixes(project):
    (project.folder / "m.jsonl").write_text("\n".join(map(json.dumps, MOONCAKE)))
    header = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    (project.folder / "b.csv").write_text(
        header + "5,GPT-4,40,2,42,API log\n5.5,GPT-4,0,0,0,API log\n6,x,60,4,64,x\n"
    )
    grid = {"input_len": None, "trace": ["m.jsonl", "b.csv"]}
    (mooncake, burst), _ = run(
        project, grid=grid, workload={"output_len": None, "requests": None, "trace_speed": 2}
    )
    assert (mooncake["status"], mooncake["completed"], mooncake["mean_output_tokens"]) == ("ok", 8, 4.5)
    assert mooncake["prefix_cache_hit_tokens"] == 2 * 3 * 1024  # in each round, all but the first request
    assert (burst["status"], burst["completed"], burst["mean_input_tokens"], burst["input_len"]) == (
        "ok",
        4,
        50,
        None,
    )
    assert burst["request_throughput"] <= 2 / 0.6


def test_own_prompts_are_sent_whole_but_never_twice(project):
    for name, text in PROMPT_FILES.items():
        (project.folder / name).write_text(text.replace("?", "?" + " word" * 40))
    grid = {"input_len": None, "prompts": list(PROMPT_FILES), "api": ["completions", "chat"]}
    rows, sent = run(project, ["--tpot-ms", 0.1], grid, {"output_len": None}, rounds=1)
    assert [(row["status"], row["prefix_cache_hit_tokens"]) for row in rows] == [("ok", 0)] * 8
    assert [row["mean_output_tokens"] for row in rows] == [5] * 6 + [256] * 2
    prompts = [
        body.get("prompt") or body["messages"][0]["content"] for body in sent if body["max_tokens"] > 1
    ]
    assert {prompt.split("\n")[1] for prompt in prompts} == {
        start + " word" * 40 for start in ("one?", "two?")
    }
    assert len(set(prompts)) == len(prompts)


def test_a_cold_engines_rounds_are_kept_apart(project):
    (row,), _ = run(project, ["--cold-requests", 9], rounds=1)  # the probe, and two rounds
    assert row["cold_mean_ttft_ms"] >= 1000 > row["p99_ttft_ms"]


def write_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    day = datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).add_extension(
        address, False
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    return path


def test_https_with_a_key_and_a_million_token_prompt_and_no_trust_in_a_strange_certificate(tmp_path):
    project, flags = Project(tmp_path), [*SLOW, "--api-key", "sesame-street", "--no-metrics", "--certificate"]
    trusted, strange = (write_certificate(tmp_path / name) for name in ("trusted.pem", "strange.pem"))
    project.env |= {"SSL_CERT_FILE": str(trusted), "DOOR": "sesame-street"}
    with (
        running_engine(*flags, trusted, "--kv-cache-memory-bytes", 2**40) as good,
        running_engine(*flags, strange) as bad,
    ):
        backends = {
            name: {"kind": "endpoint", "url": server.url.replace("http", "https"), "api_key_env": "DOOR"}
            for name, server in {"good": good, "bad": bad}.items()
        }
        models = {"smollm2-135m": {"config": {"max_position_embeddings": 2**20}}}
        project.write_sweep(backends, {"input_len": [64, 10**6]}, {"requests": 2}, models=models, rounds=1)
        project.run(code=1)
    rows = project.export()
    assert [(row["status"], row["mean_input_tokens"]) for row in rows[:2]] == [("ok", 64), ("ok", 10**6)]
    assert "CERTIFICATE_VERIFY_FAILED" in one(rows, backend="bad", input_len=64)["reason"]


@pytest.mark.parametrize(("burstiness", "variation"), [(1, 1), (0.25, 2), (4, 0.5), ("constant", 0)])
def test_arrivals_have_the_stated_rate_and_burstiness(burstiness, variation):
    load = load_of("workload.rate=50", "workload.requests=20000", f"workload.burstiness={burstiness}")
    gaps_s = np.diff([item.due_s for item in schedule(load, seed=0, rate=50)])
    assert gaps_s.mean() == pytest.approx(1 / 50)
    assert gaps_s.std() / gaps_s.mean() == pytest.approx(variation, abs=0.08)


def test_the_seed_alone_decides_lengths_arrivals_and_prompts():
    load = load_of("workload.input_len=10", "workload.input_range_ratio=0.2", "workload.requests=99")
    items = schedule(load, 7, 5)
    assert items == schedule(load, 7, 5) != schedule(load, 8, 5)
    assert {item.input_len for item in items} == {8, 9, 10, 11, 12}
    first, second = (
        Prompter(Target("http://x"), "m", 1000, "7", load.workload, Method(kind="none")) for _ in range(2)
    )
    assert first.requests(items, 1) == second.requests(items, 1) != second.requests(items, 2)


@pytest.mark.parametrize("highest", [0.9, 7, 63])
def test_the_search_ends_within_five_percent_below_the_truth(highest):
    trials = []
    while rate := next_rate(100, trials):
        trials.append(Trial(rate, passed=rate <= highest, mean_e2el_s=1))
    assert (highest / 1.05 <= best_rate(trials) <= highest, caveat(trials), len(trials) <= 13) == (
        True,
        None,
        True,
    )
