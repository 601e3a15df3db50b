"""The client's accuracy on conversations, images and the serving bound, against a server of known timing."""

from statistics import median

import clients
from client_accuracy import CLIENT_CORE, paced_server

from orchestrator.load.target import Target

OUTPUT_LEN, REPEATS = 50, 3
TALKING = ["workload.api=chat", "workload.later_input_len=64", "workload.think_time_s=0.2"]
WORKLOADS = {  # streams, input tokens, overrides
    "Plain, 256 streams": (256, 128, []),
    "16 conversations of 4 turns, from 128 tokens": (16, 128, [*TALKING, "workload.turns=4"]),
    "256 conversations of 8 turns, from 8,000 tokens": (256, 8000, [*TALKING, "workload.turns=8"]),
    "16 streams with an image of 512 x 512": (16, 128, ["workload.images=1"]),
    "64 streams with 4 images of 1024 x 1024": (64, 128, ["workload.images=4", "workload.image_size=1024"]),
    "The bound, 16 streams of 128 tokens": (16, 128, ["compression=bound:8"]),
    "The bound, 256 streams of 8,000 tokens": (256, 8000, ["compression=bound:8"]),
}


def errors(url: str, streams: int, input_len: int, overrides: list[str]) -> list[float]:
    job = clients.Job(url, "", streams, input_len, OUTPUT_LEN)
    figures = clients.run(lambda result: clients.ours(job, result, *overrides), CLIENT_CORE)
    truth = Target(url).get_json("/truth")
    if figures["invalid"] or figures["completed"] != truth["completed"]:
        print(f"not a clean run: {figures['invalid']}")
    ttft_ms, tpot_ms = (abs(figures[name] - truth[name]) for name in ("mean_ttft_ms", "mean_tpot_ms"))
    return [ttft_ms, tpot_ms, figures["mean_dispatch_lag_ms"], figures["encoding_s"]]


if __name__ == "__main__":
    print("| Workload | TTFT error, ms | TPOT error, ms | Lag in sending, ms | Encoding a round, s |")
    print("|---|---|---|---|---|")
    with paced_server() as server_url:
        for name, workload in WORKLOADS.items():
            runs = [errors(server_url, *workload) for _ in range(REPEATS)]
            medians = [f"{median(column):.2f}" for column in zip(*runs, strict=True)]
            print(f"| {name} | {' | '.join(medians)} |", flush=True)
