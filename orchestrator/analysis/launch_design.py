"""Estimates by the design of a comparison: launches come in pairs, and cells share them."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache, cached_property
from operator import sub

from msgspec import Struct

from orchestrator.analysis.noise import (
    Noise,
    is_like,
    logarithms,
    mean,
    noise_bounds,
    noise_of,
    pooled,
    pooled_over_launches,
    shown_bounds,
)
from orchestrator.analysis.statistics import Estimate
from orchestrator.records.field import Rule
from orchestrator.records.result import CellResult

BothSides = tuple[CellResult, CellResult]  # base, new
LEAST_LAUNCHES_TO_POOL = 5  # with fewer, one noisy engine among quiet ones too often looks like them


class Launches(Struct, frozen=True):
    """The logarithms of one figure, launch by launch."""

    base: list[float]
    new: list[float]
    are_paired: bool  # those at one position ran one after the other, or together

    @property
    def change(self) -> float:
        return mean(self.new) - mean(self.base)

    @property
    def count(self) -> int:
        return min(len(self.base), len(self.new))

    @property
    def noise(self) -> Noise:
        return pooled([noise_of(self.base), noise_of(self.new)])

    @property
    def paired_noise(self) -> Noise:
        """For one launch, without what the two of a pair have in common."""
        noise = noise_of(list(map(sub, self.new, self.base)))
        return Noise(noise.deviation / math.sqrt(2), noise.freedom)


class Siblings:
    """Cells that share their launches. Each leaves once it is settled, so some have more than others."""

    def __init__(self, cells: list[Launches]) -> None:
        self.cells = cells
        # A large grid asks the same for each of its cells.
        self.with_at_least, self.mean = cache(self._with_at_least), cache(self._mean)
        self.residual_noise = cache(self._residual_noise)

    @cached_property
    def shared_launches(self) -> int:
        """The most that two of them have."""
        return sorted(cell.count for cell in self.cells)[-2]

    def _with_at_least(self, count: int) -> list[Launches]:
        return [first_launches(cell, count) for cell in self.cells if cell.count >= count]

    def _mean(self, count: int) -> Launches:
        cells = self.with_at_least(count)
        base = [mean([cell.base[launch] for cell in cells]) for launch in range(count)]
        new = [mean([cell.new[launch] for cell in cells]) for launch in range(count)]
        return Launches(base, new, cells[0].are_paired)

    def _residual_noise(self, count: int) -> Noise:
        """Of a cell about their mean, which costs one cell's degrees of freedom."""
        cells = self.with_at_least(count)
        noise = pooled(_contrast(cell, self.mean(count)).noise for cell in cells)
        return Noise(noise.deviation, noise.freedom * (len(cells) - 1) / len(cells))


class Design:
    """Of one metric."""

    def __init__(self, pairs: Sequence[BothSides], metric: str, rule: Rule) -> None:
        self._metric, self._rule = metric, rule
        siblings: dict[Hashable, list[Launches]] = defaultdict(list)
        unpaired: dict[str | None, list[tuple[Hashable, Noise]]] = defaultdict(list)
        paired: dict[str | None, list[tuple[Hashable, Noise]]] = defaultdict(list)
        for base, new in pairs:
            if metric in base.per_launch and metric in new.per_launch:
                launches, groups = self.launches(base, new), (base.launch_group, new.launch_group)
                siblings[groups].append(launches)
                unpaired[new.hardware].append((("base", base.launch_group), noise_of(launches.base)))
                unpaired[new.hardware].append((("new", new.launch_group), noise_of(launches.new)))
                if launches.are_paired:
                    paired[new.hardware].append((groups, launches.paired_noise))
        self._siblings = {groups: Siblings(cells) for groups, cells in siblings.items()}
        self._unpaired = {hardware: pooled_over_launches(found) for hardware, found in unpaired.items()}
        self._paired = {hardware: pooled_over_launches(found) for hardware, found in paired.items()}

    @property
    def launch_groups(self) -> int:
        return len(self._siblings)

    def launches(self, base: CellResult, new: CellResult) -> Launches:
        before, after = logarithms(base.per_launch[self._metric]), logarithms(new.per_launch[self._metric])
        if not _of_one_sweep(base, new):
            return Launches(before, after, are_paired=False)
        # A base may have run on for another pair, while the machine drifted.
        return first_launches(Launches(before, after, are_paired=True), min(len(before), len(after)))

    def siblings(self, base: CellResult, new: CellResult) -> Siblings:
        """Of all the cells that share these two's launches, themselves included."""
        return self._siblings[base.launch_group, new.launch_group]

    def estimates(self, base: CellResult, new: CellResult, launches: Launches) -> list[Estimate]:
        """`launches` are these two's, or the mean of their siblings'."""
        earlier = new.earlier_noise.get(new.hardware or "", {}).get(self._metric)
        peers = self._unpaired.get(new.hardware, launches.noise)
        may_lean = launches.count >= LEAST_LAUNCHES_TO_POOL
        if not may_lean:  # they can then show it to be noisier, but not to be quiet
            peers = Noise(max(peers.deviation, launches.noise.deviation), launches.noise.freedom)
        evidence = [peers]
        least = math.hypot(*(side.round_error_pct.get(self._metric, 0) / 100 for side in (base, new)))
        least /= math.sqrt(2)
        least_error = 0.0
        if earlier:
            evidence.append(Noise(earlier.launches_pct / 100, earlier.freedom))
        if earlier and not _of_one_sweep(base, new):  # no number of launches cancels the day
            least_error = math.sqrt(2) * earlier.sweeps_pct / 100

        bounds = noise_bounds(launches.noise, pooled(evidence), self._rule, least)
        estimates = [_estimate(self._metric, launches, bound, least_error) for bound in bounds]
        if launches.are_paired:
            own = launches.paired_noise
            # A few pairs can look quiet by chance, so their launches must be like the others too.
            may_lean = may_lean and is_like(launches.noise, peers)
            of_all = self._paired.get(new.hardware, own) if may_lean else own
            bounds = shown_bounds(
                own, of_all, self._rule
            )  # what is assumed of launches says nothing of pairs
            estimates += [_estimate(self._metric, launches, bound) for bound in bounds]
        return estimates

    def mean_estimates(self, base: CellResult, new: CellResult) -> list[Estimate]:
        """Of the mean over the cells that share all these two's launches."""
        return self.estimates(base, new, self.siblings(base, new).mean(self.launches(base, new).count))

    def contrast_estimates(self, base: CellResult, new: CellResult) -> list[Estimate]:
        """Of a cell against its siblings, which cancels the noise that a launch gives to all.

        None for a cell that only stayed behind while the others moved.
        """
        siblings = self.siblings(base, new)
        own = self.launches(base, new)
        own = first_launches(own, min(own.count, siblings.shared_launches))
        whole, cells = siblings.mean(own.count), len(siblings.with_at_least(own.count))
        others_change = (cells * whole.change - own.change) / (cells - 1)
        if abs(own.change) <= abs(others_change):
            return []
        contrast, residual = _contrast(own, whole), siblings.residual_noise(own.count)
        of_all = Noise(max(contrast.noise.deviation, residual.deviation), residual.freedom)
        return [
            _estimate(self._metric, contrast, noise) for noise in (contrast.noise, of_all) if noise.deviation
        ]


def first_launches(launches: Launches, count: int) -> Launches:
    return Launches(launches.base[:count], launches.new[:count], launches.are_paired and count > 1)


def _contrast(cell: Launches, whole: Launches) -> Launches:
    return Launches(list(map(sub, cell.base, whole.base)), list(map(sub, cell.new, whole.new)), False)


def _of_one_sweep(base: CellResult, new: CellResult) -> bool:
    return base.sweep_id is not None and base.sweep_id == new.sweep_id


def _estimate(metric: str, launches: Launches, noise: Noise, least_error: float = 0) -> Estimate:
    """The figures are geometric means."""
    error = noise.deviation * math.sqrt(1 / len(launches.base) + 1 / len(launches.new))
    return Estimate(
        metric=metric,
        base=math.exp(mean(launches.base)),
        new=math.exp(mean(launches.new)),
        error=max(error, least_error),
        freedom=noise.freedom,
    )
