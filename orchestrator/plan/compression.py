"""Chooses the method for a value of the compression axis, on one model and backend."""

import math

from msgspec import Struct

from orchestrator.records.config import BackendConfig
from orchestrator.records.inputs import Compression
from orchestrator.records.layout import Layers, Layout
from orchestrator.records.method import BOUND, UNCOMPRESSED, Method, RateMethod
from orchestrator.records.model import Model

NEAR = 1.25  # how far a method's true rate may be from a bare rate, as a factor
# Ranks the methods for a model whose own layout is unknown.
_USUAL_LAYOUT = Layout((Layers(count=32, heads=8, key_size=128, value_size=128, head_bytes=512),))


class Choice(Struct, frozen=True):
    name: str
    method: Method | None
    why_not: str | None = None


class MethodsOnOffer:
    def __init__(
        self,
        methods: dict[str, Method],
        model: Model,
        backend: BackendConfig,
        layout: Layout | None,
        on_gpu: bool,
        has_serving_bound: bool,
    ) -> None:
        self._kind = backend.kind
        self._situation = model, layout, backend, on_gpu
        self._methods, self._has_serving_bound = methods, has_serving_bound
        offered = {name: method for name, method in methods.items() if method.offered_by(backend.kind)}
        self._tunable = {name: method for name, method in offered.items() if method.parameter}
        plain = layout or _USUAL_LAYOUT
        self._rates = {
            name: plain.sequence_bytes(1) / method.layout(plain).sequence_bytes(1)
            for name, method in offered.items()
            if not method.parameter and not method.why_not(*self._situation)
        }

    def choose(self, wanted: Compression) -> Choice:
        name, method = wanted.name, wanted.method
        if wanted.rate is not None:
            name, method = self._nearest(wanted.rate) or (str(wanted.value).strip(), None)
        if not (method and method.offered_by(self._kind)):
            why_not = (
                f"a {self._kind} backend does not offer compression {wanted.value}; it offers {self._list()}"
            )
            return Choice(name, None, why_not)
        obstacle = method.why_not(*self._situation)
        return Choice(name, None if obstacle else method, obstacle)

    def _nearest(self, rate: float) -> tuple[str, Method] | None:
        if rate == 1:
            return UNCOMPRESSED, self._methods[UNCOMPRESSED]
        for name, method in reversed(self._tunable.items()):  # the user's own come last
            if isinstance(method, RateMethod) and method.is_default:
                return f"{name}:{rate:g}", method.at_rate(rate)
        distances = {name: abs(math.log(true / rate)) for name, true in self._rates.items()}
        near = [name for name in distances if name != UNCOMPRESSED and distances[name] <= math.log(NEAR)]
        if near:
            nearest = min(near, key=distances.__getitem__)
            return nearest, self._methods[nearest]
        bound = self._tunable.get(BOUND)
        if self._has_serving_bound and isinstance(bound, RateMethod):
            return f"{BOUND}:{rate:g}", bound.at_rate(rate)
        return None

    def _list(self) -> str:
        by_rate = sorted(self._rates, key=self._rates.__getitem__)
        names = [f"{name} (rate {self._rates[name]:.3g})" for name in by_rate]
        names += [f"{name}:{method.parameter}" for name, method in self._tunable.items()]
        return ", ".join(names)
