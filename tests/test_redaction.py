import json

import pytest

from orchestrator.redaction import REDACTED, Redactor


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
    redactor = Redactor(config)
    assert "hunter22" not in json.dumps(redactor.data(config))
    assert redactor.text("ServerArgs(x='hunter22')") == "ServerArgs(x='<redacted>')"


def test_credentials_in_a_url_are_hidden():
    assert Redactor().text("postgresql://me:pw@db/x") == "postgresql://<redacted>@db/x"


def test_settings_that_only_sound_secret_stay():
    config = {
        "args": {"max_num_batched_tokens": 8192000, "tokenizer": "some/name", "num_key_value_heads": 4},
        "env": {"TOKENIZERS_PARALLELISM": "false"},
        "api_key_env": "MY_VARIABLE",
        "kv_bytes_per_token": 57344,
    }
    assert Redactor(config).data(config) == config


def test_an_override_is_stored_whole_or_without_its_value():
    kept = ["+sweep=secret_model", "backends.x.api_key_env=MY_API_KEY", "backends.x.env.HF_TOKEN=${oc.env:T}"]
    hidden = [
        "backends.x.args.api_key=abc",
        "backends.x={env:{HF_TOKEN:abc}}",
        "backends.x.command=[a,--api-key,abc]",
    ]
    assert list(map(Redactor().override, kept)) == kept
    assert [Redactor().override(word).partition("=")[2] for word in hidden] == [REDACTED] * 3
