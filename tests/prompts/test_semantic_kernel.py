import os
from pathlib import Path

import pytest

from workbench.core import gate
from workbench.core.errors import TemplateError, ToolError
from workbench.core.notes import WarningNote
from workbench.core.payloads import ClockInput, ClockOutput, FunctionInput, FunctionOutput
from workbench.core.steps import StepTree
from workbench.prompts.formats import TemplateFunction
from workbench.prompts.templates import Template


async def as_is(arguments):
    return arguments.get("input", "")


async def join(arguments):
    return "|".join(f"{name}={value}" for name, value in sorted(arguments.items()))


FUNCTIONS = {
    "test.asis": TemplateFunction(["input"], as_is),
    "text.join_all": TemplateFunction(["first", "second"], join),
}


async def render(source, functions=FUNCTIONS, **values):
    return await Template(source, "semantic-kernel", origin="p.txt").render_text(values, functions)


async def test_semantic_kernels_own_cases():
    path = os.environ.get("WORKBENCH_TEST_SK_CASES")
    if not path:
        pytest.skip("WORKBENCH_TEST_SK_CASES does not name semantic-kernel-tests.txt")
    text = Path(path).read_text(encoding="utf-8-sig")
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    cases = list(zip(lines[::2], lines[1::2], strict=True))
    assert len(cases) == 18
    for source, expected in cases:
        if expected == "ERROR":
            with pytest.raises(TemplateError):
                Template(source, "semantic-kernel")
        elif "&#x27;" in expected:  # the escaped result, a comma, and the plain one
            assert await render(source) == expected.partition(",")[2].strip()
        else:
            assert await render(source) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{$name}} {{ $NAME }}", "Ada Ada"),
        ("{{{$name}}}", "{Ada}"),
        ('{"a": {"b": {{$name}}}}', '{"a": {"b": Ada}}'),
        ("{{ unclosed {{$name}}", "{{ unclosed Ada"),
        ("{{ }} {{$name", "{{ }} {{$name"),
        (r"""{{'it\'s'}} {{"\n\\"}} {{'}}'}}""", "it's \\n\\ }}"),
        ("{{asis $name}} {{TEST.AsIs 'x'}}", "Ada x"),
        ("{{text.JoinAll 'a' SECOND = $name}}", "first=a|second=Ada"),
        ("{{join_all\n  second='b'\n}}", "second=b"),
    ],
)
async def test_blocks(source, expected):
    assert await render(source, name="Ada") == expected


async def test_a_call_gets_the_templates_arguments_that_it_takes():
    assert await render("{{join_all 'a'}}", First="1", Second="2", other="3") == "first=a|second=2"


async def test_a_missing_variable_is_empty_and_warned_of():
    with gate.invocation("test") as (_, view):
        assert await render("a\n [{{$gone}}]") == "a\n []"
    assert view.step.noted(WarningNote) == [
        WarningNote("p.txt:2:5: The variable 'gone' has no value, and is left empty.")
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("one\ntwo {{$a b}}", "p.txt:2:10: Only a function takes arguments"),
        ("{{$a-b}}", "p.txt:1:3: Cannot read $a-b"),
        ("{{a.b.c}}", "p.txt:1:3: Cannot read a.b.c"),
        ("{{asis word}}", "p.txt:1:8: Write $word for a variable"),
        ("{{asis 'a' 'b'}}", "p.txt:1:12: Only the first argument"),
        ("{{asis a='1' a='2'}}", "p.txt:1:14: 'a' is given twice"),
        ("{{asis 'a' input='b'}}", "p.txt:1:3: test.asis is given 'input' twice"),
        ("{{asis inptu='b'}}", "has no parameter 'inptu'. It takes: input."),
        ("\n{{time.now}}", "p.txt:2:3: There is no function 'time.now'. Known: test.asis, text."),
    ],
)
async def test_faults_name_their_place(source, message):
    with pytest.raises(TemplateError) as raised:
        await render(source)
    assert message in str(raised.value)


async def test_a_name_in_two_plugins_needs_its_plugin():
    both = {"a.f": FUNCTIONS["test.asis"], "b.f": FUNCTIONS["test.asis"]}
    with pytest.raises(TemplateError, match=r"may mean a\.f or b\.f"):
        await render("{{f}}", both)


async def test_a_function_that_raises_is_named():
    async def broken(arguments):
        raise KeyError("key")

    with pytest.raises(ToolError, match=r"p\.txt:1:3: x\.f raised KeyError"):
        await render("{{f}}", {"x.f": TemplateFunction([], broken)})


async def test_functions_and_the_clock_are_gated_steps():
    events = []
    with gate.listening(events.append):
        await render("{{asis 'a'}} {{$current_date}} {{$current_time}}")
    clock, function = StepTree(events).roots
    assert (clock.kind, clock.start.gated) == ("clock", True)
    assert (function.kind, function.name, function.start.gated) == ("function", "test.asis", True)
    assert (function.input, function.output) == (FunctionInput({"input": "a"}), FunctionOutput("a"))


async def test_a_recording_answers_functions_and_the_clock():
    class Recording:
        def observe(self, event):
            pass

        async def answer(self, step):
            if step.input == ClockInput():
                return ClockOutput("2001-02-03T04:05:06.789+01:00")
            return FunctionOutput("recorded")

    with gate.answering_from(Recording()):
        text = await render("{{asis 'live'}} {{$current_date}} {{$current_date_time}}")
    assert text == "recorded 2001-02-03 2001-02-03T04:05:06+01:00"
