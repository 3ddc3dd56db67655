"""Expectations on words, and on answers that are not whole."""

from tests.support.server import completion, says, serve
from tests.support.suites import shop


def cases(*lines):
    return "".join(f'[[cases]]\ninput = "{n}"\n{line}\n' for n, line in enumerate(lines))


def test_turkish_words_are_the_same_in_any_case(tmp_path):
    lines = 'expect.not_contains = "iptal"', 'expect.contains = ["iptal", "ışık", "EDİLDİ"]'
    with serve(otherwise=says("İptal edildi. Işık söndü.")) as server:
        project = shop(tmp_path, server, cases(*lines))
        assert project.outcomes("--live") == ["failed", "passed"]


def test_blank_words_are_refused(tmp_path):
    with serve() as server:
        ran = shop(tmp_path, server, cases('expect.contains = " "')).test("--live")
    assert ran.status == 2 and "blank" in ran.err + ran.out


def test_an_answer_that_is_cut_off_fails_unless_that_is_expected(tmp_path):
    lines = 'expect.not_contains = "refund"', 'expect.error = "output_cut_off"'
    with serve(otherwise=completion("You get a", finish_reason="length")) as server:
        project = shop(tmp_path, server, cases(*lines))
        assert project.outcomes("--live") == ["failed", "passed"]
