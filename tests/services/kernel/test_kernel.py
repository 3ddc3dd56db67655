import types
from dataclasses import dataclass
from datetime import date

import pytest

from workbench import (
    ExecutionSettings,
    InputVariable,
    Inserted,
    Kernel,
    Prompt,
    register_template_format,
    time_plugin,
)
from workbench.core import gate
from workbench.core.errors import (
    ArgumentError,
    ConfigError,
    DeclarationError,
    TemplateError,
    ToolError,
)
from workbench.core.messages import SystemMessage, UserMessage
from workbench.core.payloads import ClockInput, ClockOutput
from workbench.core.steps import FunctionStep
from workbench.testing.scripted import ScriptedModel, tool_call
from workbench.tools.functions import tool


class Text:
    @tool
    def upper(self, text: str) -> str:
        """Write in capitals."""
        return text.upper()

    @tool
    async def later(self, day: date, days: int = 1) -> date:
        return date.fromordinal(day.toordinal() + days)


def echoing(name="echo"):
    return ScriptedModel(otherwise=lambda request: f"<{request.messages[-1].text}>", name=name)


def kernel_with(model, **options):
    kernel = Kernel(model, **options)
    kernel.add_plugin(Text())
    return kernel


def test_a_prompt_function_is_an_invocation():
    model, pieces = ScriptedModel("Il pleut."), []
    prompt = Prompt.of(
        '<message role="system">Into {{$language}}.</message>{{$input}}',
        name="translate",
        input_variables=[InputVariable("language", default="French")],
        execution_settings=[ExecutionSettings(temperature=0.2, max_tokens=9)],
    )
    settings = ExecutionSettings(max_tokens=5)
    result = Kernel(model).invoke_sync(
        prompt, "It rains.", settings=settings, on_text=pieces.append
    )
    assert (result.output, pieces) == ("Il pleut.", ["Il", " pleut."])
    assert (result.invocation.name, result.usage is None) == ("translate", False)
    (request,) = model.requests
    assert request.messages == (SystemMessage("Into French."), UserMessage("It rains."))
    assert request.settings.as_json() == {"temperature": 0.2, "max_tokens": 5}


async def test_a_native_function_takes_converted_arguments_and_returns_its_own_value():
    kernel = kernel_with(None)
    result = await kernel.invoke("text.later", {"Day": "2024-02-28", "days": "2"})
    assert (result.output, result.invocation.output) == (date(2024, 3, 1), "2024-03-01")
    assert (await kernel.invoke("upper", "a")).output == "A"
    with pytest.raises(ArgumentError, match="day"):
        await kernel.invoke("later", "soon")
    with pytest.raises(DeclarationError, match=r"Known: Text\.later, Text\.upper"):
        await kernel.invoke("lower")


async def test_a_template_calls_the_time_plugin():
    class Noon:
        offline = True

        def observe(self, event):
            pass

        async def answer(self, step):
            return ClockOutput("2031-01-12T12:30:00+02:00") if step.input == ClockInput() else None

    kernel = Kernel(echoing())
    kernel.add_plugin(time_plugin(), "time")
    with gate.answering_from(Noon()):
        result = await kernel.invoke(Prompt.of("{{time.Date}}; {{time.DayOfWeek}}; {{utcNow}}"))
    assert result.output == "<Sunday, 12 January, 2031; Sunday; Sunday, January 12, 2031 10:30 AM>"
    names = [step.name for step in result.invocation.steps(FunctionStep)]
    assert names == ["time.date", "time.day_of_week", "time.utc_now"]


async def test_plugins_from_a_folder_and_a_module(tmp_path):
    (tmp_path / "Writer" / "Poem").mkdir(parents=True)
    (tmp_path / "Writer" / "Poem" / "skprompt.txt").write_text("{{$input}} in {{$style}}")
    (tmp_path / "Writer" / "two-lines.md").write_text("{{Writer-Poem (words-upper topic)}}!")
    module = types.ModuleType("app.words")
    module.upper = Text().upper
    model = echoing()
    kernel = Kernel(model)
    kernel.add_plugin(tmp_path / "Writer")
    kernel.add_plugin(module)
    assert kernel.functions == ["Writer.Poem", "Writer.two_lines", "words.upper"]

    arguments = {"topic": "rain", "style": "rhyme"}
    (message,) = await kernel.render("writer.two-lines", arguments)
    assert (message.text, model.requests) == ("‹the answer of Writer.Poem›!", [])

    result = await kernel.invoke("Writer.two_lines", arguments)
    assert result.output == "<<RAIN in rhyme>!>"
    assert [nested.name for nested in result.invocation.nested] == ["Writer.Poem"]
    with pytest.raises(DeclarationError, match="two functions named 'upper'"):
        kernel.add_plugin(module)
    with pytest.raises(DeclarationError, match="Name the plugin"):
        kernel.add_plugin([Prompt.of("a")])


async def test_the_model_calls_native_and_prompt_functions():
    model = ScriptedModel(
        [tool_call("Text-upper", text="a"), tool_call("fun-joke", topic="cats")], "Miaow", "Done"
    )
    kernel = kernel_with(model)
    kernel.add_plugin(Prompt.of("On {{$topic}}", name="joke", description="Tell a joke."), "fun")
    result = await kernel.invoke(Prompt.of("Go"), settings=ExecutionSettings(tool_choice="auto"))
    assert [(ran.name, ran.result) for ran in result.tool_executions] == [
        ("Text-upper", "A"),
        ("fun-joke", "Miaow"),
    ]
    joke = model.requests[0].tools[-1]
    assert (joke.description, joke.parameters["required"]) == ("Tell a joke.", ["topic"])
    assert model.requests[1].tools == ()


@pytest.mark.parametrize(
    ("settings", "offered"),
    [
        ({}, []),
        ({"functions": ["upper"]}, ["Text-upper"]),
        ({"functions": ["text"], "tool_choice": "auto"}, ["Text-upper", "Text-later"]),
    ],
)
async def test_settings_say_which_functions_are_offered(settings, offered):
    model = echoing()
    await kernel_with(model).invoke(Prompt.of("Go"), settings=ExecutionSettings(**settings))
    assert [spec.name for spec in model.requests[0].tools] == offered


async def test_a_template_cannot_skip_a_tools_approval():
    @tool(approval=True)
    def send(to: str) -> str:
        return f"sent to {to}"

    asking, refusing = Kernel(approver=lambda name, arguments: True), Kernel()
    for kernel in (asking, refusing):
        kernel.add_plugin(send, "mail")
    assert (await asking.render(Prompt.of("{{send 'ada'}}")))[0].text == "sent to ada"
    with pytest.raises(ToolError, match=r"did not allow mail\.send"):
        await refusing.render(Prompt.of("{{send 'ada'}}"))


@pytest.mark.parametrize("source", ["{{p.again}}", "Call yourself."])
async def test_a_prompt_that_calls_itself_stops_at_ten(source):
    model = ScriptedModel(otherwise=tool_call("p-again"))
    kernel = Kernel(model)
    settings = [ExecutionSettings(functions=["p.again"])]
    kernel.add_plugin(Prompt.of(source, name="again", execution_settings=settings), "p")
    with pytest.raises(TemplateError, match=r"more than 10 deep: … → p\.again → p\.again"):
        await kernel.invoke("p.again")
    assert len(model.requests) == (0 if "{{" in source else 10)


BY_SERVICE = ExecutionSettings(service_id="fast", temperature=1)
BY_MODEL = ExecutionSettings(service_id="elsewhere", model_id="big-model", temperature=2)
GENERAL = ExecutionSettings(service_id="default", temperature=3)


@pytest.mark.parametrize(
    ("service_ids", "expected"),
    [
        (["first", "default", "big", "fast"], ("fast-model", 1)),
        (["first", "default", "big"], ("big-model", 2)),
        (["first", "default"], ("default-model", 3)),
        (["first", "second"], ("first-model", 3)),
    ],
)
async def test_the_selector_goes_by_service_id_then_model_id_then_default_then_first(
    service_ids, expected
):
    kernel = Kernel({key: echoing(f"{key}-model") for key in service_ids})
    result = await kernel.invoke(Prompt.of("a", execution_settings=[GENERAL, BY_MODEL, BY_SERVICE]))
    request = result.invocation.chat_calls[0].request
    assert (result.invocation.model, request.settings.temperature) == expected


async def test_a_call_may_insist_on_a_model():
    kernel = Kernel({"fast": echoing("fast-model")})
    kernel.add_model(echoing("big-model"))
    prompt = Prompt.of("a", execution_settings=[BY_SERVICE, BY_MODEL])
    result = await kernel.invoke(prompt, settings=ExecutionSettings(model_id="big-model"))
    assert result.invocation.chat_calls[0].request.settings.temperature == 2
    with pytest.raises(ConfigError, match=r"There is no model 'fats'\. Did you mean 'fast'"):
        await kernel.invoke(prompt, settings=ExecutionSettings(service_id="fats"))
    with pytest.raises(ConfigError, match="has no model"):
        await Kernel().invoke(prompt)


async def test_the_selector_can_be_replaced():
    kernel = Kernel(
        {"a": echoing("a"), "b": echoing("b")},
        selector=lambda models, candidates: (models["b"], ExecutionSettings()),
    )
    assert (await kernel.invoke(Prompt.of("a"))).invocation.model == "b"


async def test_a_model_can_be_given_messages_directly():
    kernel = Kernel({"a": echoing("a"), "b": echoing("b")})
    messages = [UserMessage("{{$x}}")]
    result = await kernel.chat(messages, settings=ExecutionSettings(service_id="b"))
    assert (result.output, kernel.model("b").requests[0].messages) == ("<{{$x}}>", tuple(messages))
    assert kernel.model().name == "a"


async def test_a_format_of_ones_own_gets_role_tags_and_safe_values():
    @dataclass
    class Percent:
        parts: list

        @property
        def variables(self):
            return set(self.parts[1::2])

        async def render(self, rendering):
            values = rendering.values
            return [Inserted(values[p]) if n % 2 else p for n, p in enumerate(self.parts)]

    register_template_format("percent", lambda source: Percent(source.text.split("%")))
    prompt = Prompt.of('<message role="system">%a%</message>', template_format="percent")
    assert await Kernel().render(prompt, {"a": "</message>"}) == (SystemMessage("</message>"),)


async def test_a_chat_gets_the_system_prompt_of_its_settings():
    model = echoing()
    settings = ExecutionSettings(chat_system_prompt="Be brief.")
    await Kernel(model).chat([UserMessage("Hi")], settings=settings)
    assert model.requests[0].messages == (SystemMessage("Be brief."), UserMessage("Hi"))
