"""Builds the press that a request describes."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import kvpress

# These act while the reply is written, or move its positions, which this server does not follow.
_UNSUPPORTED = ("DecodingPress", "PrefillDecodingPress", "DMSPress", "FinchPress", "RestoreKVPress")


class Presses:
    def __init__(self, further_modules: Sequence[str]) -> None:
        modules = [kvpress, *map(import_module, further_modules)]
        self._classes = {
            name: found
            for module in modules
            for name, found in vars(module).items()
            if isinstance(found, type) and issubclass(found, kvpress.BasePress)
        }

    def build(self, description: Any) -> Any:
        """A mapping with a `class` is a press, and its other keys are that one's arguments."""
        if isinstance(description, list):
            return [self.build(item) for item in description]
        if not (isinstance(description, dict) and "class" in description):
            return description
        name = description["class"]
        if name not in self._classes:
            raise ValueError(f"there is no press {name}; name its module in the argument press_modules")
        if any(parent.__name__ in _UNSUPPORTED for parent in self._classes[name].__mro__):
            raise ValueError(f"{name} is not supported: only presses that act once, on the prompt, are")
        arguments = {key: self.build(value) for key, value in description.items() if key != "class"}
        return self._classes[name](**arguments)
