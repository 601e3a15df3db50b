import json
import shutil
from base64 import b64encode
from urllib.parse import quote, quote_plus

import pytest
from helpers import Project

from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose, override
from orchestrator.known_secrets import remember_secrets
from orchestrator.records.measurement import Measurement, Outcome, Provenance
from orchestrator.records.plan import Hardware
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import SweepResults
from orchestrator.redaction import redacted, redacted_override
from orchestrator.report.formats import result_rows
from orchestrator.store.evidence import Evidence
from orchestrator.store.header import header_of
from orchestrator.store.journal import Invocation, Journal
from orchestrator.store.location import store_in
from orchestrator.store.reproduce import recipe_for
from orchestrator.store.tracking import Tracker
from orchestrator.store.whole_sweep import store_whole
from orchestrator.terminal import say, show
from orchestrator.terminal.tables import show_csv, show_json, show_table
from orchestrator.text import REDACTED, escaped
from orchestrator.workflows.delivery import Delivery
from orchestrator.workflows.planning import plan_of


@pytest.mark.parametrize(
    "config",
    [
        {"env": {"HF_TOKEN": "hunter22"}},
        {"env": {"PGPASSWORD": "hunter22"}},
        {"env": {"AWS_SECRET_ACCESS_KEY": "hunter22"}},
        {"args": {"extra": '{"api_key": "hunter22"}'}},
        {"args": {"credentials": {"value": "hunter22"}}},
        {"command": ["server", "--header", "x-api-key: hunter22"]},
        {"command": ["server", "--api-key", "first-key", "hunter22"]},
        {"version": "https://files.example/x.whl?X-Amz-Signature=hunter22&a=1"},
        {"env": {"DATABASE_URL": "postgres://me:hunter22@db/x"}},
        {"args": {"api-key": ["hunter22"]}},
        {"command": ["server", "--api-key", "hunter22"]},
        {"command": ["server", "--hf-token=hunter22"]},
        {"command": "docker run -e HF_TOKEN=hunter22 image"},
        {"command": ["sh", "-c", "server --port {port} --api-key 'hunter22'"]},
    ],
)
def test_a_secret_is_hidden_in_the_config_and_wherever_it_is_echoed(config):
    remember_secrets(config)
    assert "hunter22" not in json.dumps(redacted(config))
    assert redacted("ServerArgs(x='hunter22')") == "ServerArgs(x='<redacted>')"


def test_credentials_in_a_url_are_hidden():
    assert redacted("postgresql://me:pw@db/x") == "postgresql://<redacted>@db/x"


def test_settings_that_only_sound_secret_stay():
    config = {
        "args": {"max_num_batched_tokens": 8192000, "tokenizer": "some/name", "num_key_value_heads": 4},
        "env": {"TOKENIZERS_PARALLELISM": "false"},
        "api_key_env": "MY_VARIABLE",
        "kv_bytes_per_token": 57344,
    }
    remember_secrets(config)
    assert redacted(config) == config


def test_an_override_is_stored_whole_or_without_its_value():
    kept = [
        "+sweep=secret_model",
        "backends.fusion_pass.version=2",
        "backends={a:{kind:vllm},fusion_pass:{kind:vllm}}",
        "backends.x.api_key_env=MY_API_KEY",
        "backends.x.env.HF_TOKEN=${oc.env:T}",
    ]
    hidden = [
        "backends.x.args.api_key=abc",
        "backends.x={env:{HF_TOKEN:abc}}",
        "backends.x.command=[a,--api-key,abc]",
    ]
    assert list(map(redacted_override, kept)) == kept
    assert [redacted_override(word).partition("=")[2] for word in hidden] == [REDACTED] * 3


def test_a_backends_name_is_no_secret_key(plan, tmp_path):
    (tmp_path / "sweep").mkdir()
    backends = {"fusion_pass": {"kind": "sglang", "version": "0.5.16", "env": {"HF_TOKEN": "hunter22"}}}
    grid = {"model": ["smollm2-135m"], "backend": ["fusion_pass", "sglang@0.5.16"]}
    (tmp_path / "sweep/mine.yaml").write_text(json.dumps({"grid": grid, "backends": backends}))
    rows = plan("--config-dir", tmp_path, "+sweep=mine", "workload.extra_body={api_key:abc,user:hunter22}")
    assert [(row["backend"], row["backend_version"]) for row in rows] == [
        ("fusion_pass", "0.5.16"),
        ("sglang@0.5.16", "0.5.16"),
    ]
    assert rows[0]["extra_body"] == {"api_key": REDACTED, "user": REDACTED}
    stored = redacted(compose(["+sweep=mine"], Catalog(tmp_path))).backends["fusion_pass"]
    assert stored == backends["fusion_pass"] | {"env": {"HF_TOKEN": REDACTED}}


@pytest.mark.parametrize("secret", ["123456", "failed", "output"])
def test_a_secret_that_looks_like_a_figure_or_a_word_of_ours_garbles_neither(secret, capsys):
    remember_secrets({"password": secret})
    result = CellResult(backend="b", status="failed", reason=f"no {secret}", output_throughput=1123456.5)
    show_json(result_rows([result]))
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["status"], row["reason"], row["output_throughput"]) == ("failed", f"no {REDACTED}", 1123456.5)


def test_each_gate_holds_back_a_secret_that_nothing_before_it_has_removed(tmp_path, capsys):
    secret = "open*sesame"
    remember_secrets({"password": secret})
    text = f"it said {secret}"

    Journal(tmp_path).record(
        Outcome(Measurement(cell=0, repeat=0, status="failed", reason=text), engine_log=text)
    )
    shutil.copy(Project.empty_database, tmp_path / "mlflow.db")
    result = CellResult(backend=secret, status="failed", reason=text)
    stored = SweepResults([result], conclusions=[text])
    store_whole(
        Tracker(store_in(tmp_path), create=True), "1", text, stored, lambda _: Evidence(engine_log=text)
    )
    Delivery().deliver(escaped(text), tmp_path / "summary.md")
    say(text)
    show(escaped(text))
    show_table({"reason": [text]})
    show_csv(result_rows([result]))

    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    printed = "".join(capsys.readouterr())
    assert sum(REDACTED.encode() in content for content in files) == 6
    assert printed.count(f"it said {REDACTED}") == 4
    assert not any(b"sesame" in content for content in [*files, printed.encode()])


def test_the_report_holds_back_a_secret_that_was_stored_before_it_was_known(tmp_path, quick_cli, monkeypatch):
    shutil.copy(Project.empty_database, tmp_path / "mlflow.db")
    stored = SweepResults([CellResult(backend="b", status="failed", reason="it said sesame-street")])
    store_whole(Tracker(store_in(tmp_path), create=True), "1", "mine", stored)
    monkeypatch.setenv("MY_TOKEN", "sesame-street")
    quick_cli("report", "-o", "report.html", f"output_dir={tmp_path}")
    assert "it said &lt;redacted&gt;" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("secret", ["abc", "sesame-street"])
def test_an_axis_of_mappings_is_shown_without_its_secrets(quick_cli, secret):
    axis = override("grid.extra_body", [{"api_key": secret, "top_k": k} for k in (1, 2)])
    printed = quick_cli("plan", "model=qwen2.5-3b", "backend=vllm", "compression=mla:512", axis).out
    assert (printed.count(f"'api_key': '{REDACTED}'"), secret in printed) == (4, False)


def test_the_config_is_printed_without_its_secrets(quick_cli):
    printed = quick_cli("backends.vllm.env.HF_TOKEN=sesame-street", "--cfg", "job").out
    assert f"HF_TOKEN: {REDACTED}" in printed


def test_the_folders_that_resume_needs_are_kept_though_a_secret_is_part_of_them():
    remember_secrets({"password": "benchmark"})
    began = Invocation(overrides=[], config_dir="/benchmarks", cwd="/benchmarks", hardware=Hardware(False))
    assert redacted(began) == began


@pytest.mark.parametrize(
    "secret", ["sesame-street\n", "sesame\\street", "sesame\nstreet", 'sesame\'s "ünï"/+street']
)
@pytest.mark.parametrize(
    "written",
    [
        str.strip,
        repr,
        json.dumps,
        quote,
        quote_plus,
        lambda text: repr(json.dumps(text)),
        lambda text: repr(text.encode()),
        lambda text: b64encode(text.encode()).decode(),
    ],
)
def test_a_secret_is_found_stripped_escaped_and_encoded(secret, written):
    remember_secrets({"env": {"MY_TOKEN": secret}})
    assert redacted(written(secret)).strip("b'\"=") == REDACTED


@pytest.mark.parametrize("key", ["abc", "sesame-street"])
def test_the_variable_that_api_key_env_names_is_secret_whatever_its_name(key, tmp_path):
    given = (
        f"backends.mine={{kind:command,command:'serve {{port}}',api_key_env:GATEWAY,env:{{GATEWAY:{key}}}}}"
    )
    overrides = ["model=smollm2-135m", "backend=mine", given]
    plan = plan_of(compose(overrides, Catalog()), Catalog(), Hardware(has_gpu=False))
    Journal(tmp_path).create(header_of(plan, "1", "sweep", overrides, Catalog()))
    recipe = recipe_for(plan.cells[0], plan.config, 128)
    provenance = Provenance(environment={"GATEWAY": key})
    stored = [(tmp_path / "sweep.json").read_text(), repr(redacted([plan.config, recipe, provenance]))]
    assert [("GATEWAY" in text, key in text) for text in stored] == [(True, False)] * 2
