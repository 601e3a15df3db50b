"""Picks the samples that a report draws: too many to keep for every cell beside the results."""

import math
from contextlib import suppress

from orchestrator.analysis.grouping import lines_along
from orchestrator.results.fields import Row
from orchestrator.results.journal import Journal
from orchestrator.results.records import Sample

MOST_CELLS, MOST_SAMPLES, LEAST_SAMPLES = 4, 300, 4


def timelines(rows: list[Row], journal: Journal) -> dict[int, list[Sample]]:
    """The cells with the fullest cache, each followed by the same load under the other methods."""
    position = {id(row): index for index, row in enumerate(rows)}
    sampled = (row for row in rows if row["status"] == "ok" and row["kv_usage_peak"])
    lines = sorted(
        lines_along(sampled, "compression_method"), key=lambda line: -max(r["kv_usage_peak"] for r in line)
    )
    found = {}
    for index in [position[id(row)] for line in lines for row in line][:MOST_CELLS]:
        with suppress(FileNotFoundError):  # an interrupted sweep may have only later launches
            samples = [s for s in journal.read(index, 0).measurement.samples if "kv_usage" in s.values]
            if len(samples) >= LEAST_SAMPLES:
                found[index] = samples[:: math.ceil(len(samples) / MOST_SAMPLES)]
    return found
