"""Benchmark LLM serving over a grid of model x backend x input length x KV compression.

  python -m orchestrator +sweep=NAME [key=value ...]       run a sweep
  python -m orchestrator url=URL [key=value ...]           measure a running server
  python -m orchestrator plan +sweep=NAME [key=value ...]  show its cells and launches
  python -m orchestrator check +sweep=NAME [--launch]      can this machine or cluster run it?
  python -m orchestrator prepare +sweep=NAME               fetch its engines and weights, and run nothing
  python -m orchestrator resume [SWEEP]                    finish an interrupted sweep
  python -m orchestrator rebuild                           fill MLflow again from the journals
  python -m orchestrator nightly +sweep=NAME               newest versions against the baseline
  python -m orchestrator list                              sweeps so far
  python -m orchestrator delete SWEEP                      remove one, after asking
  python -m orchestrator export SWEEP                      results as a table, JSON or CSV
  python -m orchestrator report SWEEP --output FILE        the answer and its charts, as HTML
  python -m orchestrator compare BASE NEW                  verdicts, and what differed
  python -m orchestrator history                           each cell across sweeps
  python -m orchestrator explain BASE NEW +sweep=NAME      why it got slower, proved
  python -m orchestrator bisect GOOD BAD +sweep=NAME       the first bad version
  python -m orchestrator import PATH                       results of vllm bench or bench_serving
  python -m orchestrator ui                                open the MLflow UI

--config-dir DIR adds your own sweeps, models and backends. --cfg job prints the config.
Each verb has a --help of its own.
"""

from orchestrator.cli.arguments import Parser
from orchestrator.errors import UsageError
from orchestrator.terminal import show

_GROUPS = ("sweep", "model", "backend", "compression", "workload")
_HYDRA_SWITCHES = ("--hydra-help", "--resolve", "--version")
_HYDRA_OPTIONS = (("--cfg", "-c"), ("--package", "-p"), ("--info", "-i"))


def main(argv: list[str]) -> int:
    parser = Parser("", __doc__, add_help=False)
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    for name in _HYDRA_SWITCHES:
        parser.add_argument(name, dest="hydra", action="append_const", const=name)
    for names in _HYDRA_OPTIONS:
        parser.add_argument(*names, dest="hydra", action="append", type=f"{names[0]}={{}}".format)
    arguments = parser.parse(argv)
    if arguments.multirun:
        raise UsageError(
            "the grid does the job of --multirun: list the values, as in grid.input_len=[1024,8192]"
        )
    if arguments.help:  # Hydra's own takes a second to list the groups
        show(__doc__)
        for group in _GROUPS:
            show(f"{group}: {', '.join(sorted(arguments.catalog.files(group)))}")
        return 0

    # Each import is as late as it can be, so that --help and mistakes are answered at once.
    from orchestrator.config.compose import answer_hydra_flags

    if arguments.hydra:
        answer_hydra_flags(arguments.hydra, arguments.overrides, arguments.catalog)
        return 0

    from orchestrator.workflows.planning import plan_for, refuse_unrunnable

    plan = plan_for(arguments.overrides, arguments.catalog)
    refuse_unrunnable(plan)

    from orchestrator.cli.ending import print_ending
    from orchestrator.workflows.sweep import run_sweep

    return print_ending(run_sweep(plan, arguments.overrides, arguments.catalog))
