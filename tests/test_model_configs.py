"""A model's config.json gives the clean file's result, or the name of the key that is wrong."""

import json
import math

import pytest

from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.config.shape import context_tokens
from orchestrator.config.shape_weights import weight_bytes
from orchestrator.errors import UsageError
from orchestrator.inputs.models import resolve_model
from orchestrator.plan.kv_layout import kv_layout

CLEAN = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "sliding_window": 4096,
    "use_sliding_window": False,
    "tie_word_embeddings": False,
    "rope_scaling": {"rope_type": "yarn", "factor": 4},
}
SIZES = [key for key, value in CLEAN.items() if type(value) is int]


@pytest.fixture(scope="module")
def config():
    return compose([], Catalog())


@pytest.fixture
def arithmetic(tmp_path, config):
    def of(shape):
        (tmp_path / "config.json").write_text(json.dumps(shape))
        read = resolve_model(str(tmp_path), config, Catalog()).config
        return repr((kv_layout(read, 2), weight_bytes(read), context_tokens(read)))

    return of


@pytest.mark.parametrize("spelled", [str, float])
def test_numbers_as_text_or_with_a_point_give_the_clean_result(arithmetic, spelled):
    changed = CLEAN | {key: spelled(CLEAN[key]) for key in SIZES}
    changed["rope_scaling"] = {"rope_type": "yarn", "factor": spelled(4)}
    assert arithmetic(changed) == arithmetic({"text_config": changed}) == arithmetic(CLEAN)


def test_false_in_quotes_is_false(arithmetic):
    assert arithmetic(CLEAN | {"use_sliding_window": "false", "tie_word_embeddings": "False"}) == arithmetic(
        CLEAN
    )


@pytest.mark.parametrize("value", [math.nan, math.inf, 576.5, -1, "many", True, {}])
def test_a_value_that_is_no_size_is_named_by_its_key(arithmetic, value):
    for key in SIZES:
        with pytest.raises(UsageError, match=f"text_config.{key} of model .* must be a whole number"):
            arithmetic({"text_config": CLEAN | {key: value}})


def test_a_size_for_each_layer_gives_no_arithmetic_and_no_traceback(arithmetic):
    by_layer = {"num_key_value_heads": [3] * 30, "intermediate_size": [1536] * 30}
    assert arithmetic(CLEAN | by_layer) == "(None, None, 32768)"
