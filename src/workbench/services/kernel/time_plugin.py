"""The date and time, under the names that Semantic Kernel's prompts call: `{{time.date}}`."""

from __future__ import annotations

from datetime import UTC
from typing import Any

from workbench.core.chat import ToolSpec
from workbench.core.clock import read_clock
from workbench.core.context import InvocationContext
from workbench.tools.tool import Tool

_DATE, _NOW = "%A, %d %B, %Y", "%A, %B %d, %Y %I:%M %p"
_READINGS = {
    "date": ("date", _DATE),
    "today": ("date", _DATE),
    "iso_date": ("date, as YYYY-MM-DD", "%Y-%m-%d"),
    "now": ("date and time", _NOW),
    "utc_now": ("date and time in UTC", _NOW),
    "time": ("time", "%I:%M:%S %p"),
    "year": ("year", "%Y"),
    "month": ("month's name", "%B"),
    "month_number": ("month's number", "%m"),
    "day": ("day of the month", "%d"),
    "day_of_week": ("day of the week", "%A"),
    "hour": ("hour, with AM or PM", "%I %p"),
    "hour_number": ("hour, from 00 to 23", "%H"),
    "minute": ("minute", "%M"),
    "second": ("second", "%S"),
    "time_zone_offset": ("time zone's offset from UTC", "%z"),
}


def time_plugin() -> list[Tool]:
    """Return functions that tell the date and time: `kernel.add_plugin(time_plugin(), "time")`."""
    return [_reading(name, what, form) for name, (what, form) in _READINGS.items()]


def _reading(name: str, what: str, form: str) -> Tool:
    async def read(arguments: dict[str, Any], context: InvocationContext) -> str:
        now = await read_clock()
        return (now.astimezone(UTC) if name == "utc_now" else now).strftime(form)

    return Tool(ToolSpec(name, f"Get the current {what}."), read, convert=lambda given: {})
