"""Everyday units of length, mass, volume, speed, time and temperature."""

import math
from typing import Annotated, NamedTuple

from workbench import tool


class Unit(NamedTuple):
    """A value in this unit is `(value + offset) * size` in the base unit of its quantity."""

    quantity: str
    size: float
    offset: float = 0
    note: str = ""  # which one is meant, where countries differ


UNITS = {
    "mm millimetre millimeter": Unit("length", 0.001),
    "cm centimetre centimeter": Unit("length", 0.01),
    "m metre meter": Unit("length", 1),
    "km kilometre kilometer": Unit("length", 1000),
    "in inch inches": Unit("length", 0.0254),
    "ft foot feet": Unit("length", 0.3048),
    "yd yard": Unit("length", 0.9144),
    "mi mile": Unit("length", 1609.344),
    "g gram": Unit("mass", 0.001),
    "kg kgs kilo kilogram": Unit("mass", 1),
    "t tonne metric_ton": Unit("mass", 1000),
    "us_ton short_ton": Unit("mass", 907.18474),
    "oz ounce": Unit("mass", 0.028349523125),
    "lb lbs pound": Unit("mass", 0.45359237),
    "st stone": Unit("mass", 6.35029318),
    "ml millilitre milliliter": Unit("volume", 0.001),
    "l litre liter": Unit("volume", 1),
    "cup us_cup": Unit("volume", 0.2365882365, note="US cups"),
    "gal gallon us_gal us_gallon": Unit("volume", 3.785411784, note="US gallons"),
    "imperial_gallon uk_gallon": Unit("volume", 4.54609),
    "fl_oz fluid_ounce us_fl_oz": Unit("volume", 0.0295735295625, note="US fluid ounces"),
    "m/s": Unit("speed", 1),
    "km/h kph": Unit("speed", 1 / 3.6),
    "mph": Unit("speed", 0.44704),
    "kn knot": Unit("speed", 1852 / 3600),
    "s sec second": Unit("time", 1),
    "min minute": Unit("time", 60),
    "h hr hour": Unit("time", 3600),
    "day": Unit("time", 86400),
    "week": Unit("time", 604800),
    "k kelvin": Unit("temperature", 1),
    "c celsius": Unit("temperature", 1, 273.15),
    "f fahrenheit": Unit("temperature", 5 / 9, 459.67),
}


@tool
def convert_units(
    value: float,
    from_unit: Annotated[str, "Unit of the value"],
    to_unit: Annotated[str, "Unit to convert to"],
) -> str:
    """Convert a length, weight, volume or temperature to another unit."""
    source, target = unit_named(from_unit), unit_named(to_unit)
    if source.quantity != target.quantity:
        raise ValueError(f"Cannot convert a {source.quantity} to a {target.quantity}.")
    base = (value + source.offset) * source.size
    if not math.isfinite(base):
        raise ValueError("The value is not a finite number.")
    if source.quantity == "temperature" and base < -1e-9:
        raise ValueError(f"{value:.15g} {from_unit} is below absolute zero.")
    converted = base / target.size - target.offset
    if source.quantity == "temperature":
        converted = round(converted, 9) + 0.0  # the offsets leave a rounding error where 0 is meant
    digits = min(15, max(6, len(f"{abs(converted):.0f}") + 2))  # large values keep every unit
    notes = " and ".join(dict.fromkeys(unit.note for unit in (source, target) if unit.note))
    answer = f"{value:.15g} {from_unit} = {converted:.{digits}g} {to_unit}"
    return f"{answer} (in {notes})" if notes else answer


def unit_named(name: str) -> Unit:
    if name.strip() in ("Mm", "Ml", "kN", "T"):  # by their capitals, other units than ours
        raise ValueError(f"{name!r} is unclear. Write the unit's name in full.")
    word = name.lower().strip().removeprefix("degrees").removeprefix("degree").strip("° .")
    word = "_".join(word.replace(".", " ").split())
    for names, unit in UNITS.items():
        if word in names.split() or (len(word) > 3 and word.removesuffix("s") in names.split()):
            return unit
    known = ", ".join(names.split()[0] for names in UNITS)
    raise ValueError(f"{name!r} is not one of the known units: {known}.")
