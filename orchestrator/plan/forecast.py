"""How much device time a sweep will take, as a range."""

from collections import defaultdict

from msgspec import Struct

from orchestrator.analysis.efficiency import hourly_cost
from orchestrator.analysis.planned import planned_result
from orchestrator.analysis.stopping import LEAST_LAUNCHES, LEAST_LAUNCHES_FOR_ALARM
from orchestrator.plan.estimates import Estimates
from orchestrator.records.plan import Launch, Plan

# Factors either way. The guess is for a model of 7B on a large GPU.
KNOWN_DOUBT, GUESSED_DOUBT = 1.25, 3.0


class Forecast(Struct, frozen=True):
    device_s: tuple[float, float]  # GPU-seconds. A launch without a GPU counts as one
    cost: tuple[float, float] | None


def forecast(plan: Plan, estimates: Estimates) -> Forecast:
    once_s = {group.group: estimates.launch_s(group) * (group.setup.gpus or 1) for group in plan.groups}
    doubt = KNOWN_DOUBT if estimates.are_informed else GUESSED_DOUBT
    least_s, _ = _with_repeats(plan, {group: taken_s / doubt for group, taken_s in once_s.items()})
    _, most_s = _with_repeats(plan, {group: taken_s * doubt for group, taken_s in once_s.items()})
    prices = [_price_per_s(group, plan) for group in plan.groups]
    if not all(prices):
        return Forecast((least_s, most_s), None)
    mean_price = sum(price * once_s[group.group] for price, group in zip(prices, plan.groups, strict=True))
    mean_price /= sum(once_s.values())
    return Forecast((least_s, most_s), (least_s * mean_price, most_s * mean_price))


def _with_repeats(plan: Plan, once_s: dict[int, float]) -> tuple[float, float]:
    """If every question is settled at once, and if none ever is."""
    first_s, compare = plan.repeats * sum(once_s.values()), plan.config.compare
    search_s = plan.config.search.budget_s
    if search_s:
        return min(first_s, search_s), search_s + max(once_s.values())
    if not plan.is_sequential:
        return first_s, first_s
    paired = {index for pair in (*plan.pairs, *plan.compression_pairs) for index in pair}
    by_family: dict[int, float] = defaultdict(float)
    for group in plan.groups:
        if any(cell.index in paired for cell in group.cells):
            by_family[group.family] += once_s[group.group]
    least_s = most_s = first_s
    for family_s in by_family.values():
        affordable: float = compare.max_launches
        if compare.budget_s:
            affordable = min(affordable, compare.budget_s // family_s)
        launches = max(affordable, LEAST_LAUNCHES_FOR_ALARM if plan.pairs else 1)
        least_s += (min(launches, LEAST_LAUNCHES) - 1) * family_s
        most_s += (launches - 1) * family_s
    if plan.choices:
        models = len({cell.model.name for cell in plan.cells})
        most_s += min(models * (compare.budget_s or float("inf")), (compare.max_launches - 1) * first_s)
    return least_s, most_s


def _price_per_s(group: Launch, plan: Plan) -> float:
    hourly = hourly_cost(planned_result(group.cells[0]), plan.config.gpu_hour_price) or 0
    return hourly / (group.setup.gpus or 1) / 3600
