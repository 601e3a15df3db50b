"""Reads NVIDIA GPUs through NVML. A machine without the driver has none."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml
from msgspec import Struct

from orchestrator.records.measurement import GpuDescription, Readings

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

    def describe(self) -> list[GpuDescription]:
        return [
            GpuDescription(
                name=_read(pynvml.nvmlDeviceGetName, handle),
                uuid=_read(pynvml.nvmlDeviceGetUUID, handle),
                memory_bytes=_read(lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).total, handle),
                power_limit_w=_read(lambda gpu: pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000, handle),
                driver=_read(lambda _: pynvml.nvmlSystemGetDriverVersion(), handle),
                cuda_driver=_read(lambda _: pynvml.nvmlSystemGetCudaDriverVersion(), handle),
            )
            for handle in self._handles
        ]

    def cards(self) -> list[Card]:
        return [
            Card(
                name=found.name or "GPU",
                memory_bytes=found.memory_bytes,
                driver=found.driver,
                cuda=_cuda_release(found.cuda_driver),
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
        pids = self.pids()
        if pids:
            return f"process {min(pids)} computes on it"
        for gpu in self._handles:
            memory = _read(pynvml.nvmlDeviceGetMemoryInfo, gpu)
            if memory and memory.used > max(IDLE_MEMORY_BYTES, IDLE_MEMORY_SHARE * memory.total):
                return f"{memory.used / 2**30:.1f} GiB of its memory are in use"
            load = _read(pynvml.nvmlDeviceGetUtilizationRates, gpu)
            if load and load.gpu > IDLE_LOAD_PCT:
                return f"it is {load.gpu}% busy"
        return None

    def sample(self) -> Readings:
        return Readings(
            gpu_utilization=self._mean(lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100),
            gpu_memory_bytes=self._sum(lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used),
            gpu_power_w=self._sum(lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000),
            gpu_sm_clock_mhz=self._mean(lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM)),
            gpu_memory_clock_mhz=self._mean(
                lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_MEM)
            ),
            gpu_throttled=self._mean(
                lambda gpu: bool(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu) & _THROTTLE_REASONS)
            ),
        )

    def _sum(self, reader: Callable[[Any], float]) -> float | None:
        readings = [_read(reader, gpu) for gpu in self._handles]
        return sum(readings) if readings and None not in readings else None

    def _mean(self, reader: Callable[[Any], float]) -> float | None:
        total = self._sum(reader)
        return None if total is None else total / len(self)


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


def _cuda_release(number: int | None) -> tuple[int, int] | None:
    """NVML writes 12.8 as 12080."""
    return (number // 1000, number % 1000 // 10) if number else None


def _read(reader: Callable[[Any], Any], gpu: Any) -> Any:
    try:
        return reader(gpu)
    except pynvml.NVMLError:  # not every card, or slice of one, has every sensor
        return None
