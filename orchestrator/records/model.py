"""A model, as planning knows it."""

from typing import Any

from msgspec import Struct

Shape = dict[str, Any]
MODELOPT_CONFIG = "hf_quant_config"  # the key of a shape that holds the checkpoint's file of that name


class Model(Struct, frozen=True):
    name: str
    path: str  # a hub id, or an absolute folder
    config: Shape
    tensor_parallel: int
    config_changes: Shape = {}  # the part of `config` that the sweep sets, and the checkpoint may lack
    is_derived: bool = False  # from another model, whose weights do not fit it
    checkpoint_bytes: int | None = None  # of its weights, if they are those that `config` describes
