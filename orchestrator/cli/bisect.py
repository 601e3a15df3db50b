"""Find the first version with a regression. Run the same command again to resume."""

from orchestrator.cli.arguments import Parser
from orchestrator.cli.comparison_output import print_comparison
from orchestrator.errors import EXIT_REGRESSION, UsageError
from orchestrator.terminal import show
from orchestrator.text import as_text
from orchestrator.workflows.exit_codes import exit_for_comparison


def main(argv: list[str]) -> int:
    parser = Parser("bisect", __doc__)
    parser.add_argument("good", metavar="GOOD", help="such as vllm@0.8.3, or vllm@COMMIT")
    parser.add_argument("bad", metavar="BAD", help="a later version of the same backend")
    parser.add_argument(
        "--versions", help="those between, oldest first, with commas (default: all releases or commits)"
    )
    parser.add_argument(
        "--fresh", action="store_true", help="measure again what an earlier run of this command did"
    )
    arguments = parser.parse(argv)
    (name, _, good), (other_name, _, bad) = arguments.good.partition("@"), arguments.bad.partition("@")
    if name != other_name or not good or not bad or good == bad:
        raise UsageError("GOOD and BAD must be two versions of one backend, as in vllm@0.8.3 vllm@0.8.5")

    from orchestrator.cli.ending import print_step
    from orchestrator.workflows.bisect import Bisection
    from orchestrator.workflows.steps import Steps

    bisection = Bisection(
        name, Steps("bisect", arguments.overrides, arguments.catalog, arguments.fresh, print_step)
    )
    if arguments.versions is None:
        between = bisection.versions_between(good, bad)
    else:
        between = _listed_between(arguments.versions, name, good, bad)
    search = bisection.search([good, *between, bad])

    print_comparison(search.compared, search.setups, "table")
    if not search.suspects:
        judged = exit_for_comparison(search.compared)
        show(
            f"Nothing to bisect. {judged.doubt}" if judged.doubt else "Nothing to bisect: no cell regressed."
        )
        return judged.code
    suspects = ", ".join(f"{name}@{as_text(version)}" for version in search.suspects)
    if not search.has_regressed:
        show(
            f"The search ended at {suspects}, but new launches against the version before it did not "
            "confirm a regression. The loss may be gradual."
        )
    elif len(search.suspects) > 1:
        show(f"The first bad version is one of {suspects}; all but the last could not be measured.")
    else:
        show(f"The first bad version is {suspects}")
    return EXIT_REGRESSION


def _listed_between(text: str, name: str, good: str, bad: str) -> list[str]:
    """The list may have the two ends, and versions beyond them."""
    listed = [version.removeprefix(f"{name}@") for version in text.replace(",", " ").split()]
    start = listed.index(good) + 1 if good in listed else 0
    end = listed.index(bad) if bad in listed else len(listed)
    return listed[start:end]
