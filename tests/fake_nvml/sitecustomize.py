"""Gives Python processes the GPUs in the JSON file $FAKE_GPUS: {uuid: {"name": ..., "pids": [...]}}."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pynvml


def card(uuid):
    return json.loads(Path(os.environ["FAKE_GPUS"]).read_text())[uuid]


def no_sensor(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


for name in dir(pynvml):
    if name.startswith(("nvmlDeviceGet", "nvmlSystemGet")):
        setattr(pynvml, name, no_sensor)
pynvml.nvmlInit = lambda: None
pynvml.nvmlDeviceGetHandleByUUID = pynvml.nvmlDeviceGetUUID = str
pynvml.nvmlDeviceGetName = lambda uuid: card(uuid)["name"]
pynvml.nvmlDeviceGetComputeRunningProcesses = lambda uuid: [
    SimpleNamespace(pid=pid) for pid in card(uuid)["pids"]
]
