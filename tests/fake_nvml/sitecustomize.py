"""Gives Python processes the GPUs in the JSON file $FAKE_GPUS. See `give_gpus` in helpers.py."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pynvml


def cards():
    return json.loads(Path(os.environ["FAKE_GPUS"]).read_text())


def no_sensor(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def reading(uuid, name):
    return cards()[uuid][name] if name in cards()[uuid] else no_sensor()


def init():
    if "FAKE_NVML_ERROR" in os.environ:
        raise pynvml.NVMLError(int(os.environ["FAKE_NVML_ERROR"]))


for name in dir(pynvml):
    if name.startswith(("nvmlDeviceGet", "nvmlSystemGet")):
        setattr(pynvml, name, no_sensor)
pynvml.nvmlInit = init
pynvml.nvmlDeviceGetHandleByUUID = pynvml.nvmlDeviceGetUUID = str
pynvml.nvmlDeviceGetName = lambda uuid: reading(uuid, "name")
pynvml.nvmlDeviceGetCudaComputeCapability = lambda uuid: reading(uuid, "capability")
pynvml.nvmlDeviceGetMemoryInfo = lambda uuid: SimpleNamespace(total=int(reading(uuid, "gib") * 2**30), used=0)
pynvml.nvmlSystemGetDriverVersion = lambda: reading(min(cards()), "driver")
pynvml.nvmlSystemGetCudaDriverVersion = lambda: reading(min(cards()), "cuda")
pynvml.nvmlDeviceGetComputeRunningProcesses = lambda uuid: [
    SimpleNamespace(pid=pid) for pid in cards()[uuid].get("pids", [])
]
