from types import SimpleNamespace
from unittest.mock import create_autospec

import pyarrow as pa
import pynvml
import pytest
from figures import cells_of
from helpers import running_engine

from orchestrator.analysis.metrics import Throughputs, latencies, measured, throughputs
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.engines import engine_for
from orchestrator.load.table import SCHEMA, SentRound
from orchestrator.load.target import Target
from orchestrator.records.measurement import Readings
from orchestrator.worker.bench import Bench
from orchestrator.worker.gpus import Gpus
from orchestrator.worker.measure import CellRun
from orchestrator.worker.rounds import first_measured
from orchestrator.worker.sampler import Sampler


def test_throughput_runs_from_first_send_to_last_token_of_each_round():
    common = {"launch": 0, "input_tokens": 90, "output_tokens": 10}
    rows = [(1, 0.5, 1000), (1, 1.0, 1500), (2, 0.0, 3000)]
    table = pa.Table.from_pylist(
        [{**common, "round": r, "start_s": s, "e2el_ms": ms} for r, s, ms in rows], SCHEMA
    )
    assert throughputs(table) == Throughputs(
        request_throughput=0.6, output_throughput=6, total_token_throughput=60
    )


def test_itl_is_pooled_percentiles_are_linear_and_one_token_has_no_tpot():
    rows = [{"ttft_ms": 10, "itl_ms": [1, 1, 1]}, {"ttft_ms": 20, "itl_ms": [9]}]
    figures = latencies(pa.Table.from_pylist(rows, SCHEMA))
    assert (figures["mean_itl_ms"], figures["p90_ttft_ms"]) == (3, 19)
    assert "mean_tpot_ms" not in figures


@pytest.mark.parametrize(
    ("rates", "rounds", "counted"),
    [
        ([100, 101, 102], 1, [101]),
        ([50, 100, 101, 102], 2, [100, 101]),
        ([1187, 7653, 11000, 11010, 11020], 1, [11010]),
        ([1187, 7653, 11000, 11010, 11020], 2, [11000, 11010]),
        ([50, 100, 100.5, 101], "auto", [100, 100.5]),
        ([50, 100, 91, 100, 91, 100, 91], "auto", [100, 91, 100, 91, 100]),
        ([100, 12, 100, 100], 3, [12, 100, 100]),
        ([100, 12, 100, 100, 100, 100], "auto", [12, 100, 100, 100, 100]),
        ([50, 100, 30], 1, [100, 30]),
        ([1, 2, 4, 8, 16, 32, 64], 2, [16, 32]),
    ],
)
def test_rounds_count_once_the_engine_stops_getting_faster(rates, rounds, counted):
    done = next(n for n in range(1, len(rates) + 1) if first_measured(rates[:n], rounds) is not None)
    assert rates[first_measured(rates[:done], rounds) : done] == counted


def test_only_the_workers_own_gpus_are_sampled_and_a_missing_sensor_is_null(monkeypatch):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    idle, power_cap = pynvml.nvmlClocksThrottleReasonGpuIdle, pynvml.nvmlClocksThrottleReasonSwPowerCap
    for name, behaviour in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUtilizationRates": lambda gpu: SimpleNamespace(gpu=25 * gpu),
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(used=gpu),
        "nvmlDeviceGetPowerUsage": lambda gpu: 100_000 * gpu,
        "nvmlDeviceGetClockInfo": unsupported,
        "nvmlDeviceGetCurrentClocksThrottleReasons": {1: idle, 3: power_cap}.get,
    }.items():
        monkeypatch.setattr(pynvml, name, create_autospec(getattr(pynvml, name), side_effect=behaviour))
    assert Gpus("1,3").sample() == Readings(
        gpu_utilization=0.5, gpu_memory_bytes=4, gpu_power_w=400, gpu_throttled=0.5
    )
    assert Gpus("").sample() == Readings()


@pytest.mark.parametrize(("lagging_rounds", "status"), [(2, "ok"), (3, "invalid")])
def test_a_round_in_which_the_client_lagged_is_sent_again_and_stays_on_record(
    monkeypatch, lagging_rounds, status
):
    overrides = [
        "model=smollm2-135m",
        "backend=vllm",
        "rounds=1",
        "workload={requests:2,input_len:64,output_len:2}",
    ]
    (cell,), real_send = cells_of(*overrides), Bench.send

    def send(bench, requests, concurrency, number, deadline_s):
        table = real_send(bench, requests, concurrency, number, deadline_s).requests
        lag_ms = 999.0 if 1 <= number <= lagging_rounds else 0.0
        lags_ms = pa.repeat(lag_ms, len(table))
        return SentRound(table.set_column(SCHEMA.get_field_index("ttft_lag_ms"), "ttft_lag_ms", lags_ms), [])

    monkeypatch.setattr(Bench, "send", send)
    with running_engine("--ttft-ms", 300) as engine:
        target = Target(engine.url)
        sampler = Sampler(target, engine_for("vllm"), Gpus(""))
        steps = CellRun(
            Bench(compose(overrides, Catalog()), target, "fake", 1000, "", 0, sampler), cell
        ).run()
        with pytest.raises(StopIteration) as end:
            while True:
                next(steps)
    measurement, requests = end.value.value
    assert (measurement.status, measurement.discarded_rounds, engine.cached_tokens) == (status, 2, 0)
    assert requests["round"].to_pylist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert measured(requests)["round"].to_pylist() == [3, 3]
