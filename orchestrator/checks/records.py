"""What a node is asked about, and what it answers."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.records.plan import Launch


class Assignment(Struct, frozen=True):
    """A launch that a node may be given."""

    launch: Launch  # without its cells, which may hold a whole trace
    device: str | None  # the name of the card that it is to run on

    @classmethod
    def of(cls, launch: Launch, device: str | None) -> "Assignment":
        return cls(replace(launch, cells=()), device)


class Check(Struct, frozen=True):
    name: str  # as in skip_checks
    found: str
    remedy: str | None = None  # given if, and only if, what was found is a problem
    groups: tuple[int, ...] = ()  # of the launches that it concerns

    def __str__(self) -> str:
        return f"{self.found}; {self.remedy}" if self.remedy else self.found


def merged(checks: Iterable[Check]) -> list[Check]:
    """Launches that give the same answer share one."""
    groups: dict[Check, tuple[int, ...]] = {}
    for check in checks:
        answer = replace(check, groups=())
        groups[answer] = groups.get(answer, ()) + check.groups
    return [replace(answer, groups=concerned) for answer, concerned in groups.items()]


def problems_by_group(checks: Iterable[Check]) -> dict[int, str]:
    """The first problem of each group that has one."""
    problems: dict[int, str] = {}
    for check in checks:
        for group in check.groups if check.remedy else ():
            problems.setdefault(group, str(check))
    return problems
