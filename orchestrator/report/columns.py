"""The columns that tables share, without those that would only repeat something else."""

from collections.abc import Iterable, Sequence

from orchestrator.analysis.identity import position_on
from orchestrator.records.field import Field
from orchestrator.records.result import OUTPUT_THROUGHPUT, CellResult, fields_of, fields_with_a_value

FOLLOW_THE_LOAD = fields_of(CellResult.requests, CellResult.steady_state)
LEADING_FIGURES = fields_of(
    CellResult.output_throughput,
    CellResult.output_throughput_per_gpu,
    CellResult.output_throughput_per_user,
    CellResult.cost_per_million_output_tokens,
    CellResult.max_rate,
    CellResult.max_users,
    CellResult.attainment,
    CellResult.request_goodput,
)
THIN_PERCENTILE_NOTE = "* Rests on too few requests: a p99 needs 100."


def telling_axes(axes: Sequence[Field], results: Sequence[CellResult]) -> list[Field]:
    """A round's size and shape change with its concurrency, and then tell no two cells apart."""
    fewer = [axis for axis in axes if axis not in FOLLOW_THE_LOAD]
    positions = set(map(position_on(axes), results))
    return fewer if len(set(map(position_on(fewer), results))) == len(positions) else list(axes)


def telling_figures(fields: Iterable[Field], results: Sequence[CellResult]) -> list[Field]:
    """Those with a value. On single GPUs, the output per GPU is the whole output."""
    known = fields_with_a_value(fields, results)
    is_all_per_gpu = all(result.output_throughput == result.output_throughput_per_gpu for result in results)
    return [field for field in known if not (is_all_per_gpu and field is OUTPUT_THROUGHPUT)]
