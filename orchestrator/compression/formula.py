"""A method that its file describes: arguments, variables, packages and request fields, by formulas."""

import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec import field
from msgspec.structs import replace

from orchestrator.config.axes import argument_name
from orchestrator.errors import UsageError
from orchestrator.records.config import BackendConfig, Scalar
from orchestrator.records.layout import Layout
from orchestrator.records.method import RateMethod, family_of
from orchestrator.records.model import Model
from orchestrator.text import one_line

_FORMULA = re.compile(r"\{\{(.*?)}}")
_FUNCTIONS = {"min": min, "max": max, "floor": math.floor, "ceil": math.ceil, "round": round}


class FormulaMethod(RateMethod, frozen=True, kw_only=True):
    engine_args: dict[str, Any] = field(default_factory=dict)
    env: dict[str, Scalar] = field(default_factory=dict)
    packages: tuple[str, ...] = ()
    request: dict[str, Any] = field(default_factory=dict)

    def why_not(
        self, model: Model, layout: Layout | None, backend: BackendConfig, on_gpu: bool
    ) -> str | None:
        if self.packages and not backend.is_ours_to_install:
            return (
                "its `packages` cannot be added to an existing environment; give the backend a version, "
                "or install them there and take them out of the method's file"
            )
        taken = [
            *(self.args(model, backend.kind).keys() & backend.args.keys()),
            *(self.env.keys() & backend.env.keys()),
        ]
        return f"the backend sets {min(taken)}, which is the method's to set" if taken else None

    def args(self, model: Model, backend_kind: str) -> dict[str, Any]:
        return {
            argument_name(name): filled(value, rate=self.rate) for name, value in self.engine_args.items()
        }

    def backend(self, plain: BackendConfig) -> BackendConfig:
        env = plain.env | filled(self.env, rate=self.rate)
        return replace(plain, env=env, packages=(*plain.packages, *self.packages))

    def launch_name(self, name: str) -> str:
        depends_on_the_rate = _FORMULA.search(repr([self.engine_args, self.env]))
        return name if depends_on_the_rate else family_of(name)

    def request_fields(self, input_len: int) -> dict[str, Any]:
        names = {"rate": self.rate, "input_len": input_len, "kept_tokens": self.kept_tokens(input_len)}
        fields: dict[str, Any] = filled(self.request, **names)
        return fields


def filled(value: Any, **names: float) -> Any:
    """With each {{ formula }} worked out. One that is the whole text gives a number, and not its digits."""
    if isinstance(value, dict):
        return {key: filled(item, **names) for key, item in value.items()}
    if isinstance(value, list):
        return [filled(item, **names) for item in value]
    if not isinstance(value, str):
        return value
    first = _FORMULA.match(value)
    if first and first.end() == len(value):
        return _value_of(first[1], names)
    return _FORMULA.sub(lambda found: str(_value_of(found[1], names)), value)


def amount(formula: str, **names: float) -> float:
    number = filled(formula, **names)
    if not (isinstance(number, int | float) and math.isfinite(number)):
        raise UsageError(f"the formula {formula} must give a number, but gives {number!r} for {names}")
    return number


def _value_of(formula: str, names: dict[str, float]) -> Scalar:
    try:
        value = _compiled(formula)(**names)
        if not isinstance(value, Scalar):
            raise ValueError("it has no value")
    except Exception as error:  # Jinja's, or that of the user's arithmetic
        raise UsageError(
            f"cannot work out {{{{{formula}}}}} in a compression's file ({one_line(error, 120)}); "
            f"here it may use {', '.join([*names, *_FUNCTIONS])}"
        ) from None
    return int(value) if isinstance(value, float) and value.is_integer() else value


@cache
def _compiled(formula: str) -> Callable[..., object]:
    from jinja2 import StrictUndefined  # most sweeps have no formula
    from jinja2.sandbox import SandboxedEnvironment

    environment = SandboxedEnvironment(undefined=StrictUndefined)
    environment.globals = dict(_FUNCTIONS)
    return environment.compile_expression(formula)
