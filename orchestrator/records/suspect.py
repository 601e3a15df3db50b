"""What differs between two backends and can be put back, and what `explain` finds of it."""

from typing import Any, Literal

from msgspec import Struct

from orchestrator.records.sweep import SetupDescription
from orchestrator.records.verdict import Compared, Judgement

Kind = Literal["argument", "variable", "package", "kernel", "setting", "capacity"]


class Suspect(Struct, frozen=True, kw_only=True):
    kind: Kind
    name: str
    base: str | None  # None: that side does not have it
    new: str | None
    # What puts it back in the new backend. None takes an entry out.
    args: dict[str, Any] = {}
    env: dict[str, Any] = {}
    flags: dict[str, list[str] | None] = {}  # of a `command`, each with its words
    packages: dict[str, str] = {}  # to borrow, with the base's versions
    why_untried: str | None = None


class Share(Struct, frozen=True):
    """Of the loss, with its 90% interval."""

    value: float
    low: float
    high: float


class Cause(Struct, frozen=True):
    suspect: Suspect
    share: Share | None  # what is lost again without it, while the other causes are put back
    is_confirmed: bool


class Explanation(Struct, frozen=True, kw_only=True):
    labels: tuple[str, str]  # base, new
    compared: list[Compared]  # the two on the whole grid
    setups: dict[str, SetupDescription]
    regression: Compared | None = None  # the cheapest cell that regressed
    symptom: Judgement | None = None
    suspects: list[Suspect] = []
    causes: list[Cause] = []
    share: Share | None = None  # of all the causes together
    is_in_code: bool = False  # with every suspect put back, new launches show that it still regresses
    profiles: Compared | None = None
    commands: list[list[str]] = []  # that started the two engines
