"""How a field of a result is declared. Exports, MLflow, tables, charts and the manual follow from that."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, get_args

import msgspec
from msgspec import Struct


class Rule(Struct, frozen=True, kw_only=True):
    """How a metric is judged."""

    higher_is_better: bool
    threshold_pct: float
    noise_pct: float  # the standard deviation between launches that we assume without evidence
    is_noise_given: bool = False  # by the user, which makes it evidence, and the least noise

    def loss_pct(self, change_pct: float) -> float:
        return -change_pct if self.higher_is_better else change_pct


@dataclass(frozen=True)
class About:
    title: str
    unit: str = ""
    _: KW_ONLY
    meaning: str = ""  # for the manual, where the title does not say it all
    heading: str = ""  # in the terminal's narrow columns; a line break starts its second line
    rule: Rule | None = None  # only a field with a rule can be compared
    is_optional: bool = False  # it is left out where no cell has it


class Param(About):
    """What was asked for. An MLflow param."""


class Number(About):
    """An MLflow metric."""


class Text(About):
    """An MLflow tag."""


class Ids(About):
    """An MLflow tag, with commas between the ids."""


class Json(About):
    """An MLflow tag that holds JSON."""


@dataclass(frozen=True, eq=False)
class Field:
    name: str  # as it is stored and exported
    attribute: str
    about: About
    is_count: bool
    key: str | None = None  # for one entry of a mapping

    @property
    def title(self) -> str:
        about = self.about
        return f"{about.title}, {about.unit}" if about.unit else about.title

    def of(self, result: Struct) -> Any:
        value = getattr(result, self.attribute)
        return (value or {}).get(self.key) if self.key else value


def declared_fields(record: type[Struct]) -> dict[str, Field]:
    """By name, with the params first."""
    fields = []
    for found in msgspec.structs.fields(record):
        value_type, about = get_args(found.type)
        fields.append(Field(found.encode_name, found.name, about, is_count=value_type == int | None))
    fields.sort(key=lambda field: not isinstance(field.about, Param))
    return {field.name: field for field in fields}
