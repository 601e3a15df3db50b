"""A stored sweep at the price that its reader gives, and with the figures that earlier releases left out."""

from msgspec.structs import replace

from orchestrator.analysis.conclusions import with_conclusions
from orchestrator.analysis.efficiency import with_costs, with_efficiency
from orchestrator.analysis.policy import own_policy
from orchestrator.records.config import Config
from orchestrator.records.sweep import SweepResults


def priced(stored: SweepResults, config: Config) -> SweepResults:
    price = config.gpu_hour_price or stored.gpu_hour_price
    cells = with_costs([with_efficiency(result) for result in stored.cells], price)
    at_that_price = replace(stored, cells=cells, gpu_hour_price=price)
    if price != stored.gpu_hour_price and any(result.best for result in cells):
        # A recommendation names a cost, and with several kinds of card it follows the prices.
        return with_conclusions(at_that_price, own_policy(stored, config.compare))
    return at_that_price
