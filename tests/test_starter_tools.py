import runpy
import shutil
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from workbench.tools.functions import function_tool

TOOLS = Path(__file__).parent.parent / "tools"
calculator = runpy.run_path(TOOLS / "calculator.py")["calculator"]
current_time = runpy.run_path(TOOLS / "clock.py")["current_time"]
convert_units = runpy.run_path(TOOLS / "units.py")["convert_units"]
count_words = runpy.run_path(TOOLS / "words.py")["count_words"]


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("17 * 23", "391"),
        ("17 x 23 =", "391"),
        ("98 / 7", "14"),
        ("0.1 + 0.2", "0.3"),
        ("2^64", "18446744073709551616"),
        ("8% of 1,500", "120"),
        ("7 % 4", "3"),
        ("200 * 15% - 5", "25"),
        ("80*25%+3", "23"),
        ("80 x 25 % + 3", "23"),
        ("30 / 15%", "200"),
        ("15 percent of 200", "30"),
        ("200 + 15% of 200", "230"),
        ("200 * (1 - 15%)", "170"),
        ("10% + 5%", "0.15"),
        ("1,234,567.5 * 2", "2469135"),
        ("100.1 - 100", "0.1"),
        ("1 // 0.1", "10"),
        ("round(2.5) + round(2.675, 2)", "5.68"),
        ("1000 * 1.05^10", "1628.89462677744"),
        ("round(1.0000001^10000000, 3)", "2.718"),
        ("sin(30 degrees) + sin(pi)", "0.5"),
        ("-SQRT(144) + exp(0)", "-11"),
    ],
)
def test_the_calculator_reads_arithmetic_as_people_write_it(expression, result):
    assert calculator(expression) == result


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("print(1)", "Cannot work out"),
        ("'a' * 3", "Cannot work out"),
        ("(1).real", "Cannot work out"),
        ("9 ** 9 ** 9", "too large"),
        ("1e999 * 10", "too large"),
        ("200 + 15%", "percentage of what"),
        ("(5 + 5)% - 3", "unclear"),
        ("15% 200", "unclear"),
        ("1.234,567 * 2", "comma is unclear"),
        ("sin(30)", "30 degrees"),
        ("tan(90°)", "not defined"),
        ("1 / 0", "divide by zero"),
        ("sqrt(-1)", "not defined"),
        ("(-8) ** 0.5", "not a real number"),
        ("", "not arithmetic"),
        ("1+" * 300 + "1", "longer than 500"),
    ],
)
def test_the_calculator_refuses_the_rest(expression, reason):
    with pytest.raises(ValueError, match=reason):
        calculator(expression)


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        ((1, "mile", "kilometres"), "1.60934 kilometres"),
        ((32, "degrees Fahrenheit", "°C"), "0 °C"),
        ((100, "C", "F"), "212 F"),
        ((1000, "miles", "m"), "1609344 m"),
        ((1, "gallon", "l"), "3.78541 l (in US gallons)"),
        ((1, "imperial gallons", "l"), "4.54609 l"),
        ((16, "ounces", "lb"), "1 lb"),
    ],
)
def test_units_convert(arguments, result):
    assert convert_units(*arguments).endswith(f" = {result}")


def test_units_that_do_not_convert_say_why():
    with pytest.raises(ValueError, match="a mass to a length"):
        convert_units(1, "kg", "m")
    with pytest.raises(ValueError, match="'ms' is not one of the known units"):
        convert_units(1, "ms", "m")


@pytest.mark.parametrize(
    "arguments", [(1, "ton", "kg"), (1, "Mm", "m"), (1, "kN", "mph"), (-300, "C", "K")]
)
def test_unclear_and_impossible_amounts_are_refused(arguments):
    with pytest.raises(ValueError, match=r"known units|unclear|absolute zero"):
        convert_units(*arguments)


@pytest.mark.parametrize(
    "city", ["Perth, Scotland", "London, Ontario", "Paris, Texas, USA", "San Juan", "Victoria"]
)
def test_a_place_is_not_taken_for_its_namesake(city):
    with pytest.raises(ValueError, match="time zone"):
        current_time(city)


@pytest.mark.parametrize(
    ("city", "zone"),
    [
        ("Perth, Australia", "AWST"),
        ("Japan", "JST"),
        ("Calcutta", "IST"),
        ("São Paulo, Brazil", "-03"),
        ("asia/tokyo", "JST"),
        ("GMT+2", "UTC+02:00"),
    ],
)
def test_places_and_offsets_are_read_as_people_write_them(city, zone):
    assert current_time(city).split()[1] == zone


def test_the_time_is_that_of_the_city():
    zone = ZoneInfo("America/New_York")
    before, told, after = datetime.now(zone), current_time("new york, USA"), datetime.now(zone)
    assert told.startswith((f"{before:%H:%M %Z on %A}", f"{after:%H:%M %Z on %A}"))
    with pytest.raises(ValueError, match="Atlantis"):
        current_time("Atlantis")


def test_words_are_counted():
    assert count_words(" one\ttwo\nthree ") == 3
    assert count_words("one - two—three") == 3
    with pytest.raises(ValueError, match="no spaces"):
        count_words("今天天气很好")


def test_a_note_needs_approval_and_is_added_to_the_others(tmp_path):
    save_note = runpy.run_path(shutil.copytree(TOOLS, tmp_path / "tools") / "notes.py")["save_note"]
    assert function_tool(save_note).approval
    save_note("buy\nmilk")
    save_note("call home")
    assert (tmp_path / "notes.txt").read_text() == "buy milk\ncall home\n"
