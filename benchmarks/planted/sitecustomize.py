"""Plants a slow-down in real SGLang. It acts in any Python that has this folder on its path.

`planted.json`, on the path too, gives the slow-down of the engine's own code and its changed defaults.
The package `planted_kernels` stands for a dependency, with a slow-down of its own.
"""

import importlib.machinery
import json
import sys
import time
from pathlib import Path


def slow_scheduler_down(module, share: float) -> None:
    """Every step takes so much longer that `share` of the throughput is lost, however fast the machine is."""
    scheduler = module.Scheduler
    run_batch, process_batch_result = scheduler.run_batch, scheduler.process_batch_result

    def timed_run_batch(self, *args, **kwargs):
        self.step_began_s = time.perf_counter()
        return run_batch(self, *args, **kwargs)

    def delayed_result(self, *args, **kwargs):
        ends_s = self.step_began_s + (time.perf_counter() - self.step_began_s) / (1 - share)
        while time.perf_counter() < ends_s:
            pass
        return process_batch_result(self, *args, **kwargs)

    scheduler.run_batch, scheduler.process_batch_result = timed_run_batch, delayed_result


def change_defaults(module, defaults: dict) -> None:
    resolve = module.ServerArgs.__post_init__

    def resolve_with_defaults(self):
        for name, value in defaults.items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        resolve(self)

    module.ServerArgs.__post_init__ = resolve_with_defaults


def plant(module) -> None:
    import planted_kernels

    planted = next(
        json.loads(file.read_text()) for file in (Path(p, "planted.json") for p in sys.path) if file.exists()
    )
    if module.__name__.endswith("scheduler"):
        slow_scheduler_down(module, planted["loss"] + planted_kernels.LOSS)
    else:
        change_defaults(module, planted["defaults"])


class AfterImport:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in ("sglang.srt.managers.scheduler", "sglang.srt.server_args"):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_plant(module):
            execute(module)
            plant(module)

        spec.loader.exec_module = execute_and_plant
        return spec


sys.meta_path.insert(0, AfterImport)
