"""Twenty minutes on one GPU: kv_methods beside an H200, an A/A, and an A/B of two vLLM releases.

Without a GPU it rehearses all that at CPU size. The time counts once everything is installed.
"""

import sys
import time
from contextlib import redirect_stdout

from orchestrator.analysis.comparison import compare
from orchestrator.analysis.policy import policy_for
from orchestrator.cli.arguments import Parser
from orchestrator.cli.comparison_output import print_comparison
from orchestrator.cli.main import main as command_line
from orchestrator.cli.output import print_table
from orchestrator.cli.planning import plan_for
from orchestrator.cli.sweep import run_sweep
from orchestrator.config.compose import override
from orchestrator.plan.grid import only_cells
from orchestrator.plan.records import Plan
from orchestrator.results.fields import Row, is_fine
from orchestrator.results.records import Stored

BUDGET_S, STOPPING_S = 1200, 20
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


def measured(stored: Stored, backend: str | None = None) -> list[Row]:
    return [row for row in stored.cells if row["status"] != "skipped" and backend in (None, row["backend"])]


def print_beside_h200(rows: list[Row]) -> None:
    for row in rows:
        capacity, speeds = H200.get((row["backend"], row["compression_method"]), (None, {}))
        # The CPU size has other lengths, so its loads are set beside the H200's by their order.
        is_longest = row["input_len"] == max(other["input_len"] for other in rows)
        lengths = max(speeds, default=None) if is_longest else min(speeds, default=None)
        row |= {"h200_capacity": capacity, "h200_speed": speeds.get(lengths)}
        same_load = lengths == (row["input_len"], row["output_len"])
        row["ratio"] = (
            row["output_throughput"] / speeds[lengths] if same_load and row["status"] == "ok" else None
        )
    headings = {
        "backend": "engine",
        "backend_version": "version",
        "compression_method": "KV",
        "attention_backend": "kernel",
        "input_len": "input\ntokens",
        "output_len": "output\ntokens",
        "status": "status",
        "kv_capacity_tokens": "capacity\nhere",
        "h200_capacity": "capacity\nH200",
        "output_throughput": "output tokens/s\nhere",
        "h200_speed": "output tokens/s\nH200",
        "ratio": "here over\nH200",
    }
    print_table(headings, rows)
    print("The H200 ran 1,024 in and 256 out, and 8,192 in and 512 out.")
    print("Here:", ", ".join(sorted({row["hardware"] for row in rows if row["hardware"]})))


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
                if code := command_line([verb, *folder, *overrides]):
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
    uncompressed = [row for row in measured(first, "vllm") if row["compression_method"] == "none"]
    pairs = list(zip(uncompressed, measured(second, "vllm"), strict=True))
    same = compare(pairs, policy_for(planned.config.compare))
    print_comparison(same, first.setups | second.setups, "table")
    print(f"\nA/B: {older} against vllm {version or ''}")
    print_comparison(endings[1].compared, second.setups, "table")
    for row in (row for row in first.cells + second.cells if row["status"] in ("failed", "invalid")):
        print(f"{row['status']}: {row['backend']} kv={row['compression_method']}: {row['reason']}")
    print(f"\n{taken_s / 60:.1f} of {BUDGET_S // 60} minutes")
    verdicts = {judgement.verdict for pair in same for judgement in pair.judgements}
    false_alarm = bool(verdicts & {"regressed", "improved"})
    if false_alarm:
        print(
            "The A/A found a change where there is none. One launch a side is too few here, for the A/B too."
        )
    return 0 if is_fine(first.cells + second.cells) and not false_alarm else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
