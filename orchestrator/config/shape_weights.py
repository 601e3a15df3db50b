"""The bytes of a model's weights, in all and on each GPU. None means that nothing tells."""

import math

from orchestrator.config.shape import text_shape
from orchestrator.config.shape_layers import UnknownShape
from orchestrator.config.shape_matrices import Matrix, expert_width, layer_matrices, outer_matrices
from orchestrator.config.shape_quantization import Quantization, declared_quantization
from orchestrator.records.model import Shape

# A size that is further from arithmetic is not that of these weights: placeholders, or a copied index.
_PLAUSIBLE_FACTORS = (0.2, 1.5)

_Sized = list[tuple[Matrix, float]]  # each with its bytes


def weight_bytes(config: Shape) -> float | None:
    """By the config alone."""
    return gpu_weight_bytes(config, pads=False)


def gpu_weight_bytes(
    config: Shape,
    checkpoint_bytes: int | None = None,
    tensor_parallel: int = 1,
    stages: int = 1,
    pads: bool = True,
) -> float | None:
    """On the fullest GPU. The checkpoint's own size corrects the arithmetic, or stands in for it."""
    shape = text_shape(config)
    if checkpoint_bytes and "float32" in (shape.get("dtype"), shape.get("torch_dtype")):
        checkpoint_bytes //= 1 if declared_quantization(config) else 2  # it is served at 16 bits
    try:
        layers, outer = _sized(config)
        padding = _mxfp4_padding(config, tensor_parallel) if pads else 1
    except (UnknownShape, LookupError, TypeError, AttributeError):
        return checkpoint_bytes / (tensor_parallel * stages) if checkpoint_bytes else None

    def on_each_gpu(sized: _Sized) -> float:
        return sum(
            size_bytes
            / min(tensor_parallel, matrix.most_parts)
            * (padding if ".experts." in matrix.name else 1)
            for matrix, size_bytes in sized
        )

    stage_share = math.ceil(len(layers) / stages) / len(layers)
    # Of several stages, the first holds the embeddings and the last the head.
    outer_bytes = on_each_gpu(outer if stages == 1 else outer[:1])
    gpu_bytes = stage_share * sum(map(on_each_gpu, layers)) + outer_bytes
    uncounted_bytes = _uncounted_bytes(shape, layers, outer, checkpoint_bytes or 0)
    return gpu_bytes + uncounted_bytes / (tensor_parallel * stages)


def _sized(config: Shape) -> tuple[list[_Sized], _Sized]:
    quantization = Quantization(config)

    def with_bytes(matrices: list[Matrix]) -> _Sized:
        return [(one, one.weights * quantization.weight_bytes(one.name, one.is_linear)) for one in matrices]

    return [with_bytes(layer) for layer in layer_matrices(config)], with_bytes(outer_matrices(config))


def _uncounted_bytes(shape: Shape, layers: list[_Sized], outer: _Sized, checkpoint_bytes: int) -> float:
    """What the checkpoint has over the arithmetic, without the layers that only speculation loads."""
    counted_bytes = sum(size_bytes for sized in (*layers, outer) for _, size_bytes in sized)
    least, most = _PLAUSIBLE_FACTORS
    if not least * counted_bytes <= checkpoint_bytes <= most * counted_bytes:
        return 0
    excess_bytes = checkpoint_bytes - counted_bytes
    draft_layers = shape.get("num_nextn_predict_layers") or shape.get("mtp_num_hidden_layers") or 0
    draft_bytes = draft_layers * sum(size_bytes for _, size_bytes in layers[-1])
    return max(0, excess_bytes - draft_bytes) if excess_bytes > 0 else excess_bytes


def _mxfp4_padding(config: Shape, tensor_parallel: int) -> float:
    """Its kernels round up each GPU's part of an expert. These are the steps of Marlin's."""
    if declared_quantization(config).get("quant_method") != "mxfp4":
        return 1
    shape = text_shape(config)
    hidden, width = shape["hidden_size"], expert_width(shape) / tensor_parallel
    return float(math.ceil(hidden / 256) * 256 / hidden * math.ceil(width / 128) * 128 / width)
