"""Write a sweep's report as one HTML file."""

from pathlib import Path

from orchestrator.cli.arguments import Parser
from orchestrator.errors import UsageError
from orchestrator.store.location import existing_store
from orchestrator.terminal import say, show


def main(argv: list[str]) -> int:
    parser = Parser("report", __doc__)
    parser.add_optional_sweep("latest", "latest")
    parser.add_argument("--output", "-o", metavar="FILE", type=Path, help="default: report-ID.html")
    parser.add_argument(
        "--where",
        metavar="FIELD=VALUE",
        action="append",
        default=[],
        help="only such cells; for several values, use commas or repeat it",
    )
    arguments = parser.parse(argv)
    config = arguments.config()
    store = existing_store(config.output_dir)

    from orchestrator.report.contents import gather
    from orchestrator.report.page import page
    from orchestrator.store.tracking import Tracker

    where: dict[str, list[str]] = {}
    for given in arguments.where:
        name, _, values = given.partition("=")
        where.setdefault(name, []).extend(values.split(","))
    contents = gather(Tracker(store, create=False), arguments.sweep, config, where)
    if config.gpu_hour_price and not any(
        result.cost_per_million_output_tokens for result in contents.measured
    ):
        say(
            "No cost is shown. It needs cells that ran on GPUs and, for several types, "
            "gpu_hour_price={h100:2.5,l4:0.5}."
        )
    output = (arguments.output or Path(f"report-{contents.sweep.id}.html")).expanduser()
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page(contents, config.cache_path), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write the report: {error}; choose another --output") from None
    show(str(output))
    return 0
