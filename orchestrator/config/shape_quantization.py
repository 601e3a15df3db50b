"""How many bytes a weight takes, in each of the ways that a checkpoint may declare it."""

import re
from collections.abc import Iterable
from fnmatch import translate

from orchestrator.config.shape import text_shape
from orchestrator.config.shape_layers import UnknownShape
from orchestrator.records.model import MODELOPT_CONFIG, Shape

PLAIN_BYTES = 2
_MXFP4_BYTES = 1 / 2 + 1 / 32  # with its share of a scale, like those below
_MODELOPT_BYTES = {"NVFP4": 1 / 2 + 1 / 16, "MXFP4": _MXFP4_BYTES, "MXFP8": 1 + 1 / 32}
_MODELOPT_BYTES |= {"AWQ": 1 / 2 + 2 / 128, "FP8": 1, "INT8": 1}  # the first that an algorithm's name holds
_IGNORE_LISTS = (
    "ignore",
    "exclude_modules",
    "modules_to_not_convert",
    "ignored_layers",
    "llm_int8_skip_modules",
)
# Families differ in what they call the same module. Their names are brought to those of shape_matrices.py.
_SPELLINGS = (
    (r"^(re:)?\^?(?:(?:model|language_model|backbone)\\?\.)+", r"\1"),
    (r"\b(?:block_sparse_moe|feed_forward)\b", "mlp"),
    (r"\bshared_expert\b", "shared_experts"),
    (r"\bin_proj_qkvz\b", "in_proj_qkv"),
    (r"\bw1\b", "gate_proj"),
    (r"\bw2\b", "down_proj"),
    (r"\bw3\b", "up_proj"),
)
_LATER_EXPERT = re.compile(r"\.experts\.[1-9]")  # the first stands for all, which spares thousands of names


def declared_quantization(config: Shape) -> Shape:
    """Empty if there is none. As in the engines, config.json outranks ModelOpt's own file."""
    declared = text_shape(config).get("quantization_config") or config.get("quantization_config")
    declared = declared or config.get(MODELOPT_CONFIG) or {}
    return declared | (declared.get("quantization") or {})


def is_modelopt(declared: Shape) -> bool:
    return "quant_algo" in declared


def declares_fp8_cache(declared: Shape) -> bool:
    scheme = declared.get("kv_cache_scheme") or declared.get("kv_cache_quant_algo")
    if isinstance(scheme, dict):
        return scheme.get("type") == "float" and scheme.get("num_bits") == 8
    return str(scheme).upper() == "FP8"


class Modules:
    """Those that a list names: by a path or a part of one, by a glob, or by `re:` and a pattern."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._paths: set[str] = set()
        patterns = []
        for entry in entries:
            if _LATER_EXPERT.search(entry):
                continue
            for spelling, ours in _SPELLINGS:
                entry = re.sub(spelling, ours, entry)
            if entry.startswith("re:"):
                patterns.append(entry.removeprefix("re:"))
            elif "*" in entry:
                patterns += [translate(entry), translate(f"{entry}.*")]
            else:
                self._paths.add(entry)
        self._pattern = re.compile("|".join(patterns)) if patterns else None

    def __contains__(self, name: str) -> bool:
        if self._pattern and (self._pattern.match(name) or self._pattern.match(f"model.{name}")):
            return True
        parts = name.split(".")
        ends = range(1, len(parts) + 1)
        return any(".".join(parts[start:end]) in self._paths for end in ends for start in range(end))


class Quantization:
    def __init__(self, config: Shape) -> None:
        declared = declared_quantization(config)
        try:
            ignored = [entry for key in _IGNORE_LISTS for entry in declared.get(key) or ()]
            skipped_by_gptq = [entry for entry in declared.get("dynamic") or () if entry.startswith("-:")]
            self._ignored = Modules([*ignored, *(f"re:{entry[2:]}" for entry in skipped_by_gptq)])
            self._named, self._usual_bytes = _schemes(declared)
        except (LookupError, TypeError, AttributeError, re.error):
            raise UnknownShape from None

    def weight_bytes(self, name: str, is_linear: bool) -> float:
        """Embeddings, the head and routers do not count as linear: they stay whole unless named."""
        if name in self._ignored:
            return PLAIN_BYTES
        usual_bytes = self._usual_bytes if is_linear else PLAIN_BYTES
        return next((size_bytes for modules, size_bytes in self._named if name in modules), usual_bytes)


def _schemes(declared: Shape) -> tuple[list[tuple[Modules, float]], float]:
    """The bytes of a weight in the modules that are named, and in other linear layers."""
    method = str(declared.get("quant_method")).lower().replace("_", "-")
    if not declared:
        return [], PLAIN_BYTES
    if declared.get("quantized_layers"):
        by_size: dict[float, list[str]] = {}
        for name, scheme in declared["quantized_layers"].items():
            by_size.setdefault(_modelopt_bytes(scheme["quant_algo"]), []).append(name)
        return [(Modules(names), size_bytes) for size_bytes, names in by_size.items()], PLAIN_BYTES
    if is_modelopt(declared):
        return [], _modelopt_bytes(declared["quant_algo"])
    if method == "compressed-tensors":
        groups = [group for group in (declared.get("config_groups") or {}).values() if group["weights"]]
        usual = [_group_bytes(group["weights"]) for group in groups if "Linear" in group["targets"]]
        named = [(Modules(group["targets"]), _group_bytes(group["weights"])) for group in groups]
        return named, usual[0] if usual else PLAIN_BYTES
    if method == "mxfp4":
        return [(Modules(["experts"]), _MXFP4_BYTES)], PLAIN_BYTES
    if method in ("fp8", "fbgemm-fp8"):
        return [], 1
    if method == "bitsandbytes":
        return [], 1 / 2 + 1 / 32 if declared.get("load_in_4bit") else 1
    size_bytes = declared["bits"] / 8  # AWQ, GPTQ and their kin, with a scale and a zero for each group
    group_size = declared.get("group_size") or 0
    return [], size_bytes + ((2 + size_bytes) / group_size if group_size > 0 else 0)


def _modelopt_bytes(algorithm: str | None) -> float:
    if algorithm is None:  # only the cache is quantized
        return PLAIN_BYTES
    for name, size_bytes in _MODELOPT_BYTES.items():
        if name in algorithm.upper():
            return size_bytes
    raise UnknownShape


def _group_bytes(weights: Shape) -> float:
    scale_bytes = 1 if weights.get("type") == "float" else 2
    group_size = weights.get("group_size") or 0
    return float(weights["num_bits"] / 8 + (scale_bytes / group_size if group_size > 0 else 0))
