"""The same method as in_yaml/compression/ends.yaml, in Python. It runs beside the orchestrator."""

from typing import ClassVar

from orchestrator.extend import RateMethod


class Ends(RateMethod, frozen=True, kw_only=True):
    grows_capacity: ClassVar[bool] = False

    def args(self, model, backend_kind):
        return {"press_modules": ["ends_press"]}

    def kept_tokens(self, input_len):
        return max(1, int(input_len / self.rate))

    def request_fields(self, input_len):
        return {"press": {"class": "EndsPress", "compression_ratio": 1 - 1 / self.rate}}
