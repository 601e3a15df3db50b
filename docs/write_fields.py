"""Writes fields.md from the fields' declarations."""

from pathlib import Path

from orchestrator.records.field import Field, Number, Param
from orchestrator.records.result import FIELDS

INTRODUCTION = """# Fields

Exports, MLflow and the Python API use the same names. What was not measured is null. The terms are defined
in [Measuring](measuring.md), [Workloads](workloads.md) and [Compression](compression.md). A field with a
threshold can be [compared](comparing.md#verdicts).
`python docs/write_fields.py` writes this page.

| Field | Meaning | Unit | In MLflow | Better | Threshold | Noise assumed |
|---|---|---|---|---|---|---|
"""


def line(field: Field) -> str:
    about, rule = field.about, field.about.rule
    stored_as = {Param: "param", Number: "metric"}.get(type(about), "tag")
    judged = ["", "", ""]
    if rule:
        better = "higher" if rule.higher_is_better else "lower"
        judged = [better, f"{rule.threshold_pct:g}%", f"{rule.noise_pct:g}%"]
    meaning = f"{about.title}. {about.meaning}".strip()
    return f"| {' | '.join([f'`{field.name}`', meaning, about.unit, stored_as, *judged])} |\n"


def reference() -> str:
    return INTRODUCTION + "".join(map(line, FIELDS.values()))


if __name__ == "__main__":
    Path(__file__).with_name("fields.md").write_text(reference())
