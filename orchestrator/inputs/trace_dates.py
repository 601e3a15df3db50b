"""Arrival times that are dates: in ISO form, or as a spreadsheet saves them again."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from orchestrator.errors import UsageError
from orchestrator.inputs.record_files import FileRecord
from orchestrator.terminal import say

_DATE = re.compile(
    r"(?P<day>\S.{4,20}?)[T, ]+(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?\s?(?P<half>[AP]M)?\s?(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?",
    re.IGNORECASE,
)
_DAY_ALONE = re.compile(r"\d{1,4}[-/. ](\d\d?|[a-z]+)[-/. ]\d{1,4}", re.IGNORECASE)
_CLOCK_ALONE = re.compile(r"\d+:\d\d(:\d\d)?([.,]\d+)?(\s?[AP]M)?", re.IGNORECASE)
_DAY_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y"),
    *("%y %m %d", "%d %m %y", "%m %d %y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
)
MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86_400
SAVE_DATES_IN_FULL = "use the original file, or save the column as yyyy-mm-dd hh:mm:ss.000"


def is_date(text: str) -> bool:
    return ":" in text or bool(_DAY_ALONE.fullmatch(text))


class DateColumn:
    """Gives each row's seconds after the first. Only such differences matter, so 10/05/2024 may stay
    ambiguous until a second day makes its readings disagree."""

    def __init__(self, name: str, first_rows: Sequence[FileRecord]) -> None:
        self._name = name
        first = self._date(first_rows[0])
        self._first_day, self._first_clock_s = first["day"], _clock_s(first)
        self._has_zone = bool(first["zone"])
        self._days_after_first: dict[str, int] = {}
        self._formats = set(_DAY_FORMATS)
        # One 13/05/2024 among them settles the order for all.
        for day, row in {self._date(row)["day"]: row for row in reversed(first_rows)}.items():
            self._readings(row, day)
        self._check_precision(first_rows)

    def seconds(self, record: FileRecord) -> float:
        date = self._date(record)
        if bool(date["zone"]) != self._has_zone:
            raise self._error(record, "and the first row differ in having a time zone; give all one, or none")
        day = date["day"]
        if day not in self._days_after_first:
            self._days_after_first[day] = self._days_after(record, day)
        return self._days_after_first[day] * DAY_S + _clock_s(date) - self._first_clock_s

    def _date(self, record: FileRecord) -> re.Match[str]:
        text = str(record.fields.get(self._name)).strip()
        date = _DATE.fullmatch(text)
        if date and date["second"]:
            return date
        if date:
            raise self._error(record, f"has its seconds cut off, as by a spreadsheet; {SAVE_DATES_IN_FULL}")
        if _CLOCK_ALONE.fullmatch(text):
            raise self._error(record, f"has its date cut off, as by a spreadsheet; {SAVE_DATES_IN_FULL}")
        if _DAY_ALONE.fullmatch(text):
            raise self._error(record, f"has no time of day; {SAVE_DATES_IN_FULL}")
        raise record.wrong([self._name], "a date such as 2024-05-10 09:00:01.6")

    def _readings(self, record: FileRecord, day: str) -> dict[str, int]:
        """The day's number in each format that has fitted every day so far."""
        words = " ".join(re.findall(r"\w+", day))
        readings = {}
        for day_format in self._formats:
            with suppress(ValueError):
                readings[day_format] = datetime.strptime(words, day_format).toordinal()
        if not readings:
            raise self._error(
                record, f"is no date, or not in the form of the other rows; {SAVE_DATES_IN_FULL}"
            )
        self._formats = set(readings)
        return readings

    def _days_after(self, record: FileRecord, day: str) -> int:
        readings, first_readings = self._readings(record, day), self._readings(record, self._first_day)
        distances = {readings[day_format] - first_readings[day_format] for day_format in readings}
        if len(distances) > 1:
            possible = " or ".join(map(str, sorted(distances)))
            raise self._error(
                record,
                f"may be {possible} days after {self._first_day}, depending on the order of day and month; "
                f"{SAVE_DATES_IN_FULL}",
            )
        return distances.pop()

    def _check_precision(self, rows: Sequence[FileRecord]) -> None:
        """Rounded times turn steady traffic into bursts."""
        dates = [self._date(row) for row in rows]
        moments = {(date["day"], _clock_s(date)) for date in dates}
        if len(moments) < len(rows) and all(clock_s % MINUTE_S == 0 for _, clock_s in moments):
            raise self._error(
                rows[0],
                f"and those after it are whole minutes, with their seconds cut off; {SAVE_DATES_IN_FULL}",
            )
        if len(rows) > 1 and all(clock_s.is_integer() for _, clock_s in moments):
            say(
                f"{rows[0].path}: the dates are whole seconds, so the requests of each second go at once. "
                f"If a spreadsheet cut off their fractions, {SAVE_DATES_IN_FULL}."
            )

    def _error(self, record: FileRecord, problem: str) -> UsageError:
        return record.error(f"{self._name} {record.fields[self._name]!r} {problem}")


def _clock_s(date: re.Match[str]) -> float:
    """Seconds after the midnight of its day in UTC, or in local time if it has no zone."""
    hour = int(date["hour"])
    if date["half"]:
        hour = hour % 12 + (12 if date["half"].upper() == "PM" else 0)
    second = float(date["second"].replace(",", "."))
    return hour * HOUR_S + int(date["minute"]) * MINUTE_S + second - _zone_s(date["zone"])


def _zone_s(zone: str | None) -> int:
    if not zone or zone.isalpha():
        return 0
    digits = zone[1:].replace(":", "")
    offset_s = int(digits[:2]) * HOUR_S + int(digits[2:] or 0) * MINUTE_S
    return -offset_s if zone.startswith("-") else offset_s
