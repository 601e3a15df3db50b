"""Twenty minutes on one GPU: kv_methods beside an H200, an A/A, and an A/B of two vLLM releases.

Up to ten more show whether vLLM measures the same when it is forked.
Without a GPU it rehearses all that at CPU size. The time counts once everything is installed.
"""

import sys
import time
from contextlib import redirect_stdout

from orchestrator.analysis.judge import compare
from orchestrator.analysis.policy import policy_for
from orchestrator.cli.arguments import Parser
from orchestrator.cli.comparison_output import print_comparison
from orchestrator.cli.main import main as command_line
from orchestrator.config.compose import override
from orchestrator.plan.grid import only_cells
from orchestrator.records.plan import Plan
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import SweepResults
from orchestrator.terminal.tables import show_table
from orchestrator.workflows.planning import plan_for
from orchestrator.workflows.sweep import run_sweep

BUDGET_S, STOPPING_S = 1200, 20
FAST_START_S = 600
COMPARISON_S = 260  # kept for the last two launches
PREVIOUS_RELEASE = {"0.26.0": "0.25.1", "0.19.1": "0.19.0", "0.29.0": "0.28.0"}
# One launch each of vLLM 0.26.0 and SGLang 0.5.16, on dummy weights in Qwen2.5-7B's shape, with 8 GiB of KV
# cache and 32 requests at once. The capacity in tokens; then output tokens/s by (input, output) tokens.
H200 = {
    ("vllm", "none"): (149_792, {(1024, 256): 3823, (8192, 512): 1193}),
    ("vllm", "fp8"): (299_584, {(1024, 256): 3928, (8192, 512): 1613}),
    ("vllm", "mla:512"): (266_304, {(1024, 256): 3542, (8192, 512): 1227}),
    ("sglang", "none"): (149_796, {(1024, 256): 3980, (8192, 512): 1218}),
    ("sglang", "fp8"): (299_593, {(1024, 256): 3940, (8192, 512): 1616}),
    ("sglang", "mla:512"): (266_305, {(1024, 256): 3584, (8192, 512): 1209}),
}


def shortest_and_longest(plan: Plan) -> Plan:
    """The H200's two loads. The grid's two mixed ones would take another three minutes."""
    lengths = {cell.index: (cell.workload.input_len, cell.workload.output_len) for cell in plan.cells}
    ends = min(lengths.values()), max(lengths.values())
    return only_cells(plan, {index for index in lengths if lengths[index] in ends}, "left out, to save time")


def measured(stored: SweepResults, backend: str | None = None) -> list[CellResult]:
    return [row for row in stored.cells if row.status != "skipped" and backend in (None, row.backend)]


def on_h200(result: CellResult, is_longest: bool) -> tuple[int | None, int | None, float | None]:
    """Its capacity and its speed, and ours over that if the load was the same."""
    if (result.backend, result.compression_method) not in H200:
        return None, None, None
    capacity, speeds = H200[result.backend, result.compression_method]
    # The CPU size has other lengths, so its loads are set beside the H200's by their order.
    lengths = max(speeds) if is_longest else min(speeds)
    is_comparable = lengths == (result.input_len, result.output_len) and result.status == "ok"
    return capacity, speeds[lengths], result.output_throughput / speeds[lengths] if is_comparable else None


def print_beside_h200(results: list[CellResult]) -> None:
    longest = max(result.input_len for result in results)
    capacities, speeds, ratios = zip(
        *(on_h200(result, result.input_len == longest) for result in results), strict=True
    )
    show_table(
        {
            "engine": [result.backend for result in results],
            "version": [result.backend_version for result in results],
            "KV": [result.compression_method for result in results],
            "kernel": [result.attention_backend for result in results],
            "input\ntokens": [result.input_len for result in results],
            "output\ntokens": [result.output_len for result in results],
            "status": [result.status for result in results],
            "capacity\nhere": [result.kv_capacity_tokens for result in results],
            "capacity\nH200": capacities,
            "output tokens/s\nhere": [result.output_throughput for result in results],
            "output tokens/s\nH200": speeds,
            "here over\nH200": ratios,
        }
    )
    print("The H200 ran 1,024 in and 256 out, and 8,192 in and 512 out.")
    print("Here:", ", ".join(sorted({result.hardware for result in results if result.hardware})))


def main(argv: list[str]) -> int:
    parser = Parser("", __doc__)
    parser.add_argument(
        "--older", metavar="BACKEND", help="the A/B's base (default: vLLM's previous release)"
    )
    arguments = parser.parse(argv)
    catalog = arguments.catalog
    methods = ["+sweep=kv_methods", "name=first_gpu", "rounds=1", "launches=1", *arguments.overrides]
    planned = plan_for(methods, catalog)
    if not planned.hardware.has_gpu:  # a GPU's rounds agree within 0.5%; a CPU's must show their noise
        methods[methods.index("rounds=1")] = "rounds=5"
    version = next(cell.setup.backend.version for cell in planned.cells if cell.setup.backend_name == "vllm")
    if not (arguments.older or version in PREVIOUS_RELEASE):
        sys.exit("name the backend to compare with: --older vllm@VERSION")
    older = arguments.older or f"vllm@{PREVIOUS_RELEASE[version]}"
    releases = [*methods, "name=first_gpu_ab", override("backend", [older, "vllm"])]
    releases += ["compression=1", "dummy_weights=true"]

    folder = ["--config-dir", arguments.config_dir] if arguments.config_dir else []
    for verb in ("check", "prepare"):
        for overrides in (methods, releases):
            with redirect_stdout(sys.stderr):
                code = command_line([verb, *folder, *overrides])
                if code:
                    return code

    began_s, endings = time.monotonic(), []
    for overrides, limit_s in ((methods, BUDGET_S - COMPARISON_S), (releases, BUDGET_S - STOPPING_S)):
        overrides = [*overrides, f"timeouts.sweep_s={limit_s}"]
        plan = shortest_and_longest(plan_for(overrides, catalog))
        endings.append(run_sweep(plan, overrides, catalog, began_s))
        if isinstance(endings[-1].stop, KeyboardInterrupt):
            return endings[-1].exit_code
    taken_s = time.monotonic() - began_s

    first, second = (ending.stored for ending in endings)
    print_beside_h200(measured(first))
    print("\nA/A: two launches of the same vLLM")
    uncompressed = [row for row in measured(first, "vllm") if row.compression_method == "none"]
    pairs = list(zip(uncompressed, measured(second, "vllm"), strict=True))
    same = compare(pairs, policy_for(planned.config.compare))
    print_comparison(same, first.setups | second.setups, "table")
    print(f"\nA/B: {older} against vllm {version or ''}")
    print_comparison(endings[1].compared, second.setups, "table")
    for row in (row for row in first.cells + second.cells if row.is_broken):
        print(f"{row.status}: {row.backend} kv={row.compression_method}: {row.reason}")
    print(f"\n{taken_s / 60:.1f} of {BUDGET_S // 60} minutes")
    false_alarm = any(judgement.is_change for pair in same for judgement in pair.judgements)
    if false_alarm:
        print(
            "The A/A found a change where there is none. One launch a side is too few here, for the A/B too."
        )

    print("\nForked against plain starts of vLLM")
    forking = ["+sweep=fast_start", "dummy_weights=true"]
    forking_code = command_line([*folder, *forking, f"timeouts.sweep_s={FAST_START_S}", *arguments.overrides])
    return 0 if first.is_fine and second.is_fine and not (false_alarm or forking_code) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
