"""How a sweep ended, and what the user is told."""

import sys
from contextlib import redirect_stdout

from orchestrator.cli.comparison_output import print_comparison
from orchestrator.cli.output import print_results
from orchestrator.terminal import say, show
from orchestrator.workflows.ending import Ending


def print_ending(ending: Ending) -> int:
    print_results(ending.stored)
    if ending.compared:
        show()
        print_comparison(ending.compared, ending.stored.setups, "table")
    if ending.judged.doubt:
        say(ending.judged.doubt)
    if ending.in_mlflow:
        say(f"Sweep {ending.journal.sweep_id} is in MLflow. Open it with: python -m orchestrator ui")
    for line in ending.unfinished:
        say(line)
    return ending.exit_code


def print_step(ending: Ending) -> None:
    """Of a search, whose own result goes to stdout."""
    with redirect_stdout(sys.stderr):
        print_ending(ending)
