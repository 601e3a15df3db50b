"""Estimates the KV cache that a model leaves on a GPU."""

from orchestrator.errors import unknown

GIB = 2**30
MEMORY_GIB = {
    "a10g": 22,
    "l4": 22,
    "rtx4090": 23.6,
    "a100-40gb": 39.5,
    "l40s": 44.4,
    "a100-80gb": 79.2,
    "h100": 79.2,
    "h200": 139.8,
    "b200": 178.4,
}
ENGINE_SHARE = 0.9  # of the memory, by default, within a few points for both engines
WORKING_BYTES = 2 * GIB  # activations and CUDA graphs


def gpu_memory_bytes(name: str) -> int:
    if name.lower() not in MEMORY_GIB:
        raise unknown("GPU", name, MEMORY_GIB, ", or set kv_budget")
    return int(MEMORY_GIB[name.lower()] * GIB)


def free_for_cache_bytes(weights_bytes: float, memory_bytes: int, share: float | None) -> int:
    return max(0, int(memory_bytes * (share or ENGINE_SHARE) - weights_bytes - WORKING_BYTES))
