"""The date and time, here or in another city."""

import re
import unicodedata
from datetime import datetime, timedelta, timezone, tzinfo
from importlib import resources
from pathlib import Path
from typing import Annotated
from zoneinfo import TZPATH, ZoneInfo, available_timezones

from workbench import tool

HERE = ("", "here", "local", "now", "today")
COUNTRIES = {
    "US": ("usa", "america", "united states of america"),
    "GB": ("uk", "united kingdom", "great britain", "britain", "england", "scotland", "wales"),
    "AE": ("uae",),
    "KR": ("south korea",),
}
# Zones that have the name of a better known place, or of one that is known as well.
SHARED = (
    *("georgia", "cordoba", "san juan", "san luis", "la rioja", "merida", "la paz", "tripoli"),
    *("norfolk", "chatham", "midway", "wake", "stanley", "petersburg", "monticello", "center"),
    *("knox", "marengo", "beulah", "dawson", "creston", "davis", "palmer", "casey", "st johns"),
)


@tool
def current_time(city: Annotated[str, "City name"] = "") -> str:
    """Tell the current time, date and day of the week."""
    now = datetime.now(zone_of(city)) if city.strip().lower() not in HERE else datetime.now()
    now = now if now.tzinfo else now.astimezone()
    return f"{now:%H:%M %Z} on {now:%A}, {now.day} {now:%B %Y}"


def zone_of(city: str) -> tzinfo:
    if offset := re.fullmatch(r"(?:utc|gmt) ?(?:([+-])(1[0-4]|0?\d)(?::([0-5]\d))?)?", plain(city)):
        shift = timedelta(hours=int(offset[2] or 0), minutes=int(offset[3] or 0))
        return timezone(-shift if offset[1] == "-" else shift)
    for zone in available_timezones():
        if "/" in zone and plain(zone) == plain(city):
            return ZoneInfo(zone)
    name, *regions = map(plain, city.strip(", ").split(","))
    countries = dict(table("iso3166.tab"))
    zones = [(row[0], row[2]) for row in table("zone.tab")]
    codes = [code for code in countries if name in names_of(code, countries)[1:]]
    found = [(code, zone) for code, zone in zones if plain(zone.rpartition("/")[2]) == name]
    found = found or [(code, zone) for code, zone in zones if code in codes]
    for zone in () if found or regions else available_timezones():
        if plain(zone) in (f"asia/{name}", f"europe/{name}"):  # an older name, such as Calcutta
            return ZoneInfo(zone)
    if len(found) != 1:
        raise ValueError(f"No one time zone is named after {city!r}. Name one, as Europe/Paris.")
    code, zone = found[0]
    known = (*names_of(code, countries), *plain(zone).split("/"))
    if not all(region in known for region in regions) or (name in SHARED and not regions):
        raise ValueError(
            f"The zone of that name is in {countries[code]}, and {city!r} may be another place. "
            f"Give {zone} for that one, or else the time zone that the place is in."
        )
    return ZoneInfo(zone)


def names_of(code: str, countries: dict[str, str]) -> tuple[str, ...]:
    return plain(code), plain(countries[code]), *COUNTRIES.get(code, ())


def plain(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name.replace("−", "-"))
    letters = "".join(c for c in letters if c != "." and not unicodedata.combining(c))
    return " ".join(letters.lower().replace("_", " ").split())


def table(name: str) -> list[list[str]]:
    """Read a table of the time zone database: the system's, or else that of the tzdata package."""
    files = [file for folder in TZPATH if (file := Path(folder, name)).exists()]
    file = files[0] if files else resources.files("tzdata") / "zoneinfo" / name
    lines = file.read_text(encoding="utf-8").splitlines()
    return [line.split("\t") for line in lines if line and not line.startswith("#")]
