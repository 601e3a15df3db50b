"""A cell as a row of a chart's data, with its name and its figures on hover."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.analysis.noise import spread
from orchestrator.analysis.realism import caveat_on_speed
from orchestrator.records.field import Field
from orchestrator.records.result import MAX_USERS, OUTPUT_THROUGHPUT, CellResult, field_of
from orchestrator.report.contents import Contents
from orchestrator.report.panels import Row, hover
from orchestrator.text import as_text

COST = field_of(CellResult.cost_per_million_output_tokens)


class Interval(NamedTuple):
    low: float
    high: float


def cell_row(contents: Contents, result: CellResult, fields: Sequence[Field]) -> Row:
    name = contents.palette.name(result)
    misses = result.status == "ok" and not result.meets_limits
    caveat = caveat_on_speed(result)
    said = [_figure(contents, field, result) for field in fields if field.of(result) is not None]
    return {
        "name": as_text(name),
        "series": contents.palette.series(result),
        "misses": misses,
        "best": result.best,
        "caveat": caveat,
        "hover": hover(name, *said, "Misses the limits" if misses else "", caveat),
    }


def interval(contents: Contents, field: Field, result: CellResult) -> Interval | None:
    """95%, over launches."""
    source = OUTPUT_THROUGHPUT if field is COST else field
    value, rule = field.of(result), contents.policy.rules.get(source.name)
    if not (value and rule):
        return None
    launches = result.per_launch.get(source.name, [source.of(result)])
    factor = spread(launches, rule, result.round_error_pct.get(source.name, 0))
    return Interval(value / factor, value * factor)


def shown(field: Field, value: object) -> str:
    if isinstance(value, float) and field.about.unit == "share":
        return f"{100 * value:.3g}%"
    if isinstance(value, float) and field is COST:  # often a few cents
        return f"{value:#.3g}" if value < 1 else as_text(value)
    if isinstance(value, float) and field is MAX_USERS:  # a mean over launches, and mostly whole
        return f"{value:.4g}"
    return as_text(value)


def title_of(field: Field) -> str:
    """Above what `shown` gives."""
    return field.about.title if field.about.unit in ("share", "count") else field.title


def _figure(contents: Contents, field: Field, result: CellResult) -> str:
    text = f"{title_of(field)}: {shown(field, field.of(result))}"
    ends = interval(contents, field, result)
    return f"{text} ({shown(field, ends.low)} to {shown(field, ends.high)})" if ends else text
