"""Reads NVIDIA GPUs through NVML. A machine without the driver has none."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml
from msgspec import Struct

# What the driver itself, or a desktop, may take.
IDLE_MEMORY_BYTES, IDLE_MEMORY_SHARE, IDLE_LOAD_PCT = 2 * 2**30, 0.03, 20
# NVML's reasons for lowered clocks, less the harmless ones: idle, and clocks that the user set.
_THROTTLE_REASONS = (
    pynvml.nvmlClocksThrottleReasonSwPowerCap
    | pynvml.nvmlClocksThrottleReasonHwSlowdown
    | pynvml.nvmlClocksThrottleReasonSwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown
)


class GpuSample(Struct, frozen=True, kw_only=True):
    """Over a launch's GPUs: memory and power are sums, the others means."""

    utilization: float | None = None  # 0 to 1
    memory_bytes: float | None = None
    power_w: float | None = None
    sm_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    throttled: float | None = None  # share of the GPUs


class Card(Struct, frozen=True, kw_only=True):
    """What decides whether an engine can run on a GPU. None is what NVML does not tell."""

    name: str
    memory_bytes: int | None
    driver: str | None
    cuda: tuple[int, ...] | None  # the newest version that the driver supports
    capability: tuple[int, ...] | None


class Gpus:
    """The GPUs that CUDA_VISIBLE_DEVICES names, or all."""

    def __init__(self, visible: str | None) -> None:
        self._handles = []
        with suppress(pynvml.NVMLError):  # like CUDA, stop at the first id that is no GPU
            pynvml.nvmlInit()
            ids = map(str, range(pynvml.nvmlDeviceGetCount())) if visible is None else visible.split(",")
            for gpu in filter(None, map(str.strip, ids)):
                by_index = gpu.isdigit()
                self._handles.append(
                    pynvml.nvmlDeviceGetHandleByIndex(int(gpu))
                    if by_index
                    else pynvml.nvmlDeviceGetHandleByUUID(gpu)
                )

    def __len__(self) -> int:
        return len(self._handles)

    def describe(self) -> list[dict[str, Any]]:
        readers: dict[str, Callable[[Any], Any]] = {
            "name": pynvml.nvmlDeviceGetName,
            "uuid": pynvml.nvmlDeviceGetUUID,
            "memory_bytes": lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).total,
            "power_limit_w": lambda gpu: pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,
            "driver": lambda _: pynvml.nvmlSystemGetDriverVersion(),
            "cuda_driver": lambda _: pynvml.nvmlSystemGetCudaDriverVersion(),
        }
        return [{name: _read(reader, gpu) for name, reader in readers.items()} for gpu in self._handles]

    def cards(self) -> list[Card]:
        return [
            Card(
                name=found["name"] or "GPU",
                memory_bytes=found["memory_bytes"],
                driver=found["driver"],
                cuda=(cuda // 1000, cuda % 1000 // 10) if (cuda := found["cuda_driver"]) else None,
                capability=_read(lambda gpu: tuple(pynvml.nvmlDeviceGetCudaComputeCapability(gpu)), handle),
            )
            for found, handle in zip(self.describe(), self._handles, strict=True)
        ]

    def pids(self) -> set[int]:
        """Of the processes that compute on them, as the host numbers them."""
        found = (_read(pynvml.nvmlDeviceGetComputeRunningProcesses, gpu) or () for gpu in self._handles)
        return {process.pid for processes in found for process in processes}

    def sign_of_use(self) -> str | None:
        """In a container, NVML may list no process of another, but still shows its memory and its load."""
        if pids := self.pids():
            return f"process {min(pids)} computes on it"
        for gpu in self._handles:
            memory = _read(pynvml.nvmlDeviceGetMemoryInfo, gpu)
            if memory and memory.used > max(IDLE_MEMORY_BYTES, IDLE_MEMORY_SHARE * memory.total):
                return f"{memory.used / 2**30:.1f} GiB of its memory are in use"
            if (load := _read(pynvml.nvmlDeviceGetUtilizationRates, gpu)) and load.gpu > IDLE_LOAD_PCT:
                return f"it is {load.gpu}% busy"
        return None

    def sample(self) -> GpuSample:
        return GpuSample(
            utilization=self._mean(lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100),
            memory_bytes=self._sum(lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used),
            power_w=self._sum(lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000),
            sm_clock_mhz=self._mean(lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM)),
            memory_clock_mhz=self._mean(
                lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_MEM)
            ),
            throttled=self._mean(
                lambda gpu: bool(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu) & _THROTTLE_REASONS)
            ),
        )

    def _sum(self, reader: Callable[[Any], float]) -> float | None:
        readings = [_read(reader, gpu) for gpu in self._handles]
        return sum(readings) if readings and None not in readings else None

    def _mean(self, reader: Callable[[Any], float]) -> float | None:
        return None if (total := self._sum(reader)) is None else total / len(self)


def visible_gpus() -> Gpus:
    return Gpus(os.environ.get("CUDA_VISIBLE_DEVICES"))


def driver_fault() -> str | None:
    """Why a driver that is installed and loaded does not answer."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        absent = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        return None if error.value in absent else str(error)
    return None


def _read(reader: Callable[[Any], Any], gpu: Any) -> Any:
    try:
        return reader(gpu)
    except pynvml.NVMLError:  # not every card, or slice of one, has every sensor
        return None
