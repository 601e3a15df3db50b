"""What a cell gives for each GPU, each user, each joule and each unit of money."""

from collections.abc import Sequence

from msgspec.structs import replace

from orchestrator.records.config import Price
from orchestrator.records.result import CellResult


def with_efficiency(result: CellResult) -> CellResult:
    speed, power_w = result.output_throughput, result.gpu_power_w_mean
    return replace(
        result,
        output_throughput_per_gpu=speed / result.gpus if speed and result.gpus else None,
        output_throughput_per_user=1e3 / result.mean_tpot_ms if result.mean_tpot_ms else None,
        joules_per_output_token=power_w / speed if speed and power_w else None,
    )


def with_costs(results: Sequence[CellResult], price: Price) -> list[CellResult]:
    price = usable_price(price, results)

    def cost(result: CellResult) -> float | None:
        hourly = hourly_cost(result, price) if result.can_be_served else None
        return 1e6 * hourly / 3600 / result.output_throughput if hourly and result.output_throughput else None

    return [replace(result, cost_per_million_output_tokens=cost(result)) for result in results]


def usable_price(price: Price, results: Sequence[CellResult]) -> Price:
    """One price for several kinds of card would give wrong costs."""
    cards = {result.device for result in results if result.device and result.gpus}
    return None if isinstance(price, float) and len(cards) > 1 else price


def hourly_cost(result: CellResult, price: Price) -> float | None:
    if isinstance(price, dict):
        price = {name.lower(): value for name, value in price.items()}.get(result.gpu_type or "")
    return price * result.gpus if price and result.gpus else None
