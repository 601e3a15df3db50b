"""Picks the samples that a report draws: too many to keep for every cell beside the results."""

import math
from contextlib import suppress

from orchestrator.analysis.identity import lines_along
from orchestrator.records.measurement import Sample
from orchestrator.records.result import COMPRESSION_METHOD, CellResult
from orchestrator.store.journal import Journal

MOST_CELLS, MOST_SAMPLES, LEAST_SAMPLES = 4, 300, 4


def timelines(results: list[CellResult], journal: Journal) -> dict[int, list[Sample]]:
    """The cells with the fullest cache, each followed by the same load under the other methods."""
    index_of = {id(result): index for index, result in enumerate(results)}
    sampled = [result for result in results if result.status == "ok" and result.kv_usage_peak]
    lines = lines_along(sampled, COMPRESSION_METHOD)
    lines.sort(key=lambda line: -max(result.kv_usage_peak or 0 for result in line))
    indices = [index_of[id(result)] for line in lines for result in line]
    found = {}
    for index in indices[:MOST_CELLS]:
        with suppress(FileNotFoundError):  # an interrupted sweep may have only later launches
            taken = journal.read(index, 0).measurement.samples
            samples = [sample for sample in taken if sample.values.kv_usage is not None]
            if len(samples) >= LEAST_SAMPLES:
                found[index] = samples[:: math.ceil(len(samples) / MOST_SAMPLES)]
    return found
