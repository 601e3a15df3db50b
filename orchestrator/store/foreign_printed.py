"""Reads what `vllm bench serve`, `vllm bench throughput` or bench_serving printed."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from orchestrator.inputs.record_files import FileRecord, field_name, open_text

MOST_CHARS_IN_A_FIGURES_LINE = 300
_PRINTED_LINE = re.compile(r"([A-Za-z][\w -]*?)(?: +\((ms|s|req/s|tok/s|RPS|%)\))?:\s+(\S.*?)\s*$")
_SUFFIXES = {"ms": "_ms", "s": "_s", "%": "_pct"}
_THROUGHPUT_LINE = re.compile(
    r"Throughput: ([\d.]+) requests/s, ([\d.]+) (?:total )?tokens/s(?:, ([\d.]+) output)?"
)
_LOG_PREFIX = re.compile(r"\x1b\[[\d;]*m|^(\S*\d\d:\d\d\S* +|[>\s]+)")
# Each of them begins by printing its arguments.
_ARGUMENTS = "arguments"
_ARGUMENT = re.compile(r"\b(\w+)=('[^']*'|\[[^]]*\]|[^,()]*)")
_HEADING = re.compile(r"=+ .*Benchmark Result =+")
_END = re.compile(r"={10,}\s*$")


def printed_records(file: Path, is_known: Callable[[str], bool]) -> Iterator[FileRecord]:
    """A result ends where one of its own lines comes again. Outside its table, only known names count."""
    record = FileRecord(file, 1, {})
    is_in_table = False
    with open_text(file) as lines:
        for number, whole_line in enumerate(lines, 1):
            line = _LOG_PREFIX.sub("", whole_line[:MOST_CHARS_IN_A_FIGURES_LINE])
            is_heading = bool(_HEADING.match(line))
            is_in_table = is_heading or (is_in_table and not _END.match(line))
            found = _arguments_in(whole_line) or _offline_figures_in(line)
            found = found or _figure_in(line, is_known, is_in_table)

            has_result = any("throughput" in name for name in record.fields)
            begins_another = is_heading or _ARGUMENTS in found or found.keys() & record.fields.keys()
            if has_result and begins_another:
                yield record
                record = FileRecord(file, number, {})
            record.fields |= found
    if record.fields:
        yield record


def _arguments_in(line: str) -> dict[str, Any]:
    _, is_there, arguments = line.partition("Namespace(")
    if not is_there:
        return {}
    values = {name: value.strip("'") for name, value in _ARGUMENT.findall(arguments) if value != "None"}
    return {_ARGUMENTS: values}


def _offline_figures_in(line: str) -> dict[str, Any]:
    offline = _THROUGHPUT_LINE.search(line)
    if not offline:
        return {}
    names = ("requests_per_second", "total_throughput", "output_throughput")
    return dict(zip(names, offline.groups(), strict=True))


def _figure_in(line: str, is_known: Callable[[str], bool], is_in_table: bool) -> dict[str, Any]:
    printed = _PRINTED_LINE.match(line)
    if not printed:
        return {}
    title, unit, value = printed.groups()
    name = field_name(title) + _SUFFIXES.get(unit, "")
    if name == "burstiness_factor":
        return {name: value.split()[0]}  # the name of the distribution follows
    if is_known(name) or (is_in_table and name == "backend"):
        return {name: value}
    # The rest of the table was measured, so it must not be taken for a setting.
    return {name: None} if is_in_table else {}
