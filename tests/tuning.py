"""A made-up search for the best setting, under a limit of 500 ms."""

from figures import cells_of, concluded, measured
from msgspec.structs import replace

from orchestrator.analysis.planned import planned_result
from orchestrator.records.failure import Cause


def tuning_sweep(text="plain"):
    """The fastest cell misses the limit, one fails and two are not tried. `text` is the user's own."""
    axes = ["grid.args.max_num_seqs=[8,64]", "grid.concurrency=[4,16,32]", "workload.max_ttft_ms=500"]
    cells = cells_of("model=qwen2.5-7b", "backend=vllm", "compression=1", "grid.input_len=1024", *axes)
    results = [replace(planned_result(cell), status="skipped", cause=Cause.NOT_TRIED) for cell in cells]
    results[0] = measured(cells[0], [1000] * 3)
    results[1] = replace(results[1], status="failed", cause=Cause.ENGINE_EXITED, reason=f"it said {text}")
    results[3] = measured(cells[3], [2000] * 3)
    results[4] = measured(cells[4], [4000] * 3, ttft_ms=900)
    for index, result in enumerate(results):
        settings = (
            result.settings if text == "plain" else result.settings | {"env.MODE": f"{index < 3}{text}"}
        )
        results[index] = replace(result, settings=settings, serve_command=f"serve --mode {text}")
    return concluded(results)
