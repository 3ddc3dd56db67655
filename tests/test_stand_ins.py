"""No model and no variable stands in for the one that was asked for."""

import json
from typing import Protocol

import pytest

from tests.support.cli import run, write_project
from tests.support.screens import chatting, replaying
from tests.support.server import calls, says, serve
from tests.tui.lab.test_screen import in_lab
from workbench import (
    ExecutionSettings,
    Hooks,
    InputVariable,
    Kernel,
    Prompt,
    PromptRendering,
    WorkbenchError,
    ai_service,
    chat_model,
    load_prompt,
    load_trace,
    with_options,
)
from workbench.testing import ScriptedModel, capture


class Project:
    """Its default assistant is on the public server. Both servers have a model called `m`."""

    def __init__(self, folder, public, private):
        self.folder, self.public, self.private = folder, public, private
        self.config = folder / "workbench.toml"
        self.configure()

    def configure(self, table="onprem", assistant="", more=""):
        own = f'[models.{table}]\nbase_url = "{self.private.url}"\nmodel = "m"\n' if table else ""
        write_project(self.folder, self.public.url, assistant=f"{assistant}\n{own}{more}")

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def prompt(self, name, keys="", text="{{input}}"):
        self.write(f"prompts/{name}.md", f"---\n{keys}\n---\n{text}")

    def run(self, *words):
        return run(*words, cwd=self.folder)

    def refuses(self, *words, saying="--model"):
        ran = self.run(*words)
        assert ran.status in (1, 2) and saying in " ".join((ran.out + ran.err).split()), ran
        assert self.public.requests == []

    def asks_private(self, *words):
        before = len(self.private.requests)
        ran = self.run(*words)
        assert ran.status == 0 and len(self.private.requests) > before, ran
        assert self.public.requests == []


@pytest.fixture
def p(tmp_path):
    with serve(otherwise=says("Public.")) as public, serve(otherwise=says("Private.")) as private:
        yield Project(tmp_path, public, private)


SECRET = '[assistants.secret]\nmodel = "onprem"\n'
INPUT = "--var", "input=Hi"


@pytest.mark.parametrize(
    "keys",
    [
        "model: on-prem",
        "execution_settings:\n  on-prem: {seed: 1}",
        "execution_settings:\n  on-prem:",
        "temperature: 0\nexecution_settings:\n  on-prem: {seed: 1}",
        "execution_settings:\n  default: {model_id: on-prem}",
        "default_services: [on-prem]",
    ],
)
def test_a_prompt_for_an_unknown_model_renders_and_runs_only_on_a_named_one(p, keys):
    p.prompt("slip", keys)
    p.refuses("run", "slip", *INPUT, saying="Did you mean 'onprem'?")
    assert p.run("render", "slip", *INPUT).out == "[user]\nHi\n"
    p.asks_private("run", "slip", *INPUT, "--model", "onprem")


def test_an_assistant_does_not_pass_for_the_model_of_code(p):
    p.configure(more=SECRET)
    p.write("app.py", "def hello():\n    return 'Hi'\n")
    p.refuses("run", "app:hello", "--assistant", "secret")


def test_a_model_id_on_two_servers_chooses_neither(p):
    p.prompt("either", "model: m")
    p.refuses("run", "either", *INPUT, saying="'mock' or 'onprem'")


def test_an_inner_prompt_for_an_unknown_model_ends_the_run(p):
    p.prompt("Inner/slip", "model: on-prem")
    p.prompt("calling", "model: onprem", "{{Inner-slip}}")
    p.refuses("run", "calling", *INPUT)
    p.prompt("offering", "model: onprem\nfunction_choice_behavior: {functions: [Inner]}")
    p.private.replies.append(calls("Inner-slip", input="Hi"))
    p.refuses("run", "offering", *INPUT)


def test_an_assistants_prompt_chooses_the_model_and_the_settings(p):
    p.prompt("right", "execution_settings:\n  default: {seed: 1}\n  onprem: {seed: 2}", "Be kind.")
    p.prompt("slip", "model: on-prem", "Be kind.")
    p.refuses("ask", "Hi", "--prompt", "slip")
    p.asks_private("ask", "Hi", "--prompt", "right")
    assert p.private.requests[0]["seed"] == 2
    p.configure(assistant='prompt = "slip"')
    p.refuses("ask", "Hi")
    p.asks_private("ask", "Hi", "--model", "onprem")


def test_what_an_assistants_prompt_calls_runs_on_that_assistants_model(p):
    p.prompt("Inner/plain", text="Say hello.")
    p.prompt("outer", text="{{Inner-plain}}")
    p.configure(more=f'{SECRET}prompt = "outer"')
    p.asks_private("ask", "Hi", "--assistant", "secret")
    p.asks_private("ask", "Hi", "--prompt", "outer", "--model", "onprem")


def test_an_assistants_prompt_sets_its_tools_and_its_format(p):
    p.private.replies.append(says("{}"))
    keys = "model: onprem\nresponse_format: json_object\nfunction_choice_behavior: {functions: []}"
    p.prompt("json", keys, "Answer in JSON.")
    p.asks_private("ask", "Hi", "--prompt", "json")
    [request] = p.private.requests
    assert (request["response_format"], "tools" in request) == ({"type": "json_object"}, False)
    p.prompt("gone", "function_choice_behavior: {functions: [sums.ad]}", "Be kind.")
    p.refuses("ask", "Hi", "--prompt", "gone", saying="no function 'sums.ad'")


@pytest.mark.parametrize("chosen", [("--model", "onprem"), ("--assistant", "secret")], ids=str)
@pytest.mark.parametrize("command", [("ask", "Hi"), ("run", "plain", *INPUT)], ids=str)
def test_a_rerun_asks_no_other_model_than_the_recorded_one(p, command, chosen):
    p.prompt("plain")
    p.configure(more=SECRET)
    p.asks_private(*command, *chosen, "--trace", "t.json")
    p.asks_private("replay", "t.json", "--live", "--system", "Rhyme.")
    p.configure(table=None)
    p.refuses("replay", "t.json", "--live", "--system", "Rhyme.")
    p.refuses("replay", "t.json", "--live", "--as-recorded", "--message", "Bye")
    assert p.run("replay", "t.json", "--live", "--trace", "branch.json").status == 0
    p.refuses("replay", "branch.json", "--live", "--system", "Rhyme.")
    p.configure(table="inhouse")
    p.asks_private("replay", "t.json", "--live", "--system", "Rhyme.", "--model", "inhouse")


def test_a_rerun_takes_no_other_prompt_than_the_recorded_one(p):
    p.prompt("kind", text="Be kind.")
    p.asks_private("ask", "Hi", "--prompt", "kind", "--model", "onprem")
    (p.folder / "prompts" / "kind.md").unlink()
    p.refuses("replay", "last", "--live", saying="'kind', which is not in prompts/")


def test_a_new_message_replaces_one_that_a_template_made(p):
    p.prompt("sum", "model: onprem", "Sum up: {{input}}")
    p.asks_private("run", "sum", *INPUT)
    p.asks_private("replay", "last", "--live", "--message", "Sum up: Bye")
    assert p.private.requests[-1]["messages"][-1]["content"] == "Sum up: Bye"


class Chat(Protocol):
    def chat(self, message: str) -> str: ...


def record_another_app(p):
    with capture() as captured:
        ai_service(Chat, model=chat_model("m", base_url=p.private.url)).chat("Hi")
    captured.save(p.folder / "app.json")


def test_another_apps_turn_goes_to_the_server_that_it_went_to(p):
    record_another_app(p)
    p.asks_private("replay", "app.json", "--live", "--system", "Rhyme.")
    assert p.run("test", "--add", "app.json").status == 0
    p.asks_private("test", "--live")
    p.configure(table=None)
    p.refuses("replay", "app.json", "--live", "--system", "Rhyme.")
    p.refuses("test", "--update")
    assert p.run("test").status == 0
    assert (
        p.run("replay", "app.json", "--live", "--model", "mock", "--json").json["text"] == "Public."
    )


def test_a_log_that_names_no_server_needs_a_model_that_only_one_has(p):
    request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    response = {"choices": [{"message": {"role": "assistant", "content": "Hello."}}]}
    p.write("log.json", json.dumps({"request": request, "response": response}))
    p.refuses("replay", "log.json", "--live", "--system", "Rhyme.")


@pytest.mark.parametrize("chosen", [("--model", "onprem"), ("--assistant", "secret")], ids=str)
def test_a_conversation_goes_on_with_its_own_model(p, chosen):
    p.configure(more=SECRET)
    p.asks_private("ask", "Hi", "--conversation", "c", *chosen)
    p.asks_private("ask", "More", "--conversation", "c")
    run("chat", "--resume", "--plain", cwd=p.folder, stdin="Again\n")
    assert (len(p.private.requests), p.public.requests) == (3, [])
    p.configure(table="inhouse")
    p.refuses("ask", "More", "--conversation", "c")
    p.refuses("ask", "More", "--conversation", "c")
    ran = run("chat", "--resume", "--plain", cwd=p.folder, stdin="One\n/model inhouse\nTwo\n")
    assert "/model" in ran.out + ran.err and p.public.requests == []
    assert p.private.requests[-1]["messages"][-1]["content"] == "Two"


def test_a_case_is_not_run_live_on_another_model(p):
    p.asks_private("ask", "Hi", "--model", "onprem")
    p.configure(table="inhouse")
    assert p.run("test", "--add", "last").status == 0
    p.refuses("test", "--live")
    p.refuses("test", "--update")
    p.asks_private("test", "--live", "--model", "inhouse")


def test_no_judge_on_another_server_is_chosen_by_default(p):
    p.prompt("own", "model: onprem")
    case = '[[cases]]\nname = "a"\ntarget = "own"\ninput = "Hi"\nexpect.judge = "Kind."\n'
    p.write("suites/a.toml", case)
    p.refuses("test", "--live", saying="judge_model")


async def test_the_rerun_dialog_and_a_chat_from_here_wait_for_a_model(p):
    p.asks_private("ask", "Hi", "--model", "onprem", "--trace", "t.json")
    p.configure(table="inhouse")
    async with replaying(load_trace(p.folder / "t.json").events, p.config) as user:
        await user.press("e")
        await user.sees("System prompt")
        await user.pilot.pause(0)
        user.screen.query_one("#system").text = "Rhyme."
        await user.press("enter")
        await user.sees("'onprem'", "PageView")
        await user.until(lambda: not user.screen.runner.busy)
        await user.press("escape")
        await user.sees("replay", "Header")
        await user.rests()
        await user.press("c")
        await user.sees("memory on", "Header")
        await user.says("More")
        await user.sees("'onprem'")
        await user.says("/model inhouse")
        await user.says("Again")
    assert (p.public.requests, len(p.private.requests)) == ([], 2)


async def test_a_chat_from_another_apps_turn_stays_on_its_server(p):
    record_another_app(p)
    async with replaying(load_trace(p.folder / "app.json").events, p.config) as user:
        await user.press("c")
        await user.sees("onprem", "Header")
        await user.says("More")
    assert (p.public.requests, len(p.private.requests)) == ([], 2)


async def test_resuming_in_the_chat_takes_up_each_conversations_model(p):
    p.run("ask", "Open", "--conversation", "open")
    p.run("ask", "Closed", "--conversation", "closed", "--model", "onprem")
    async with chatting(p.config) as user:
        for words in ("/resume closed", "More", "/resume open", "More"):
            await user.says(words)
    asked = [[r["messages"][0]["content"] for r in s.requests] for s in (p.public, p.private)]
    assert asked == [["Open", "Open"], ["Closed", "Closed"]]


@pytest.mark.parametrize(
    ("text", "problem"),
    [("---\nmodel: on-prem\n---\nHello", "'on-prem'"), ("Hello {{who}}", "'who' has no value")],
)
async def test_the_lab_shows_a_prompt_that_it_does_not_send(p, text, problem):
    p.write("prompts/slip.md", text)
    async with in_lab(p.folder, p.public, "slip", size=(200, 50)) as user:
        await user.sees("Hello", "Messages")
        await user.press("ctrl+r")
        await user.sees(problem)
        await user.rests()
    assert p.public.requests == []


def test_a_services_prompt_file_must_be_for_its_model(p):
    p.prompt("own", "model: small\nseed: 3", "Be kind.")
    prompt = load_prompt(p.folder / "prompts" / "own.md")
    with pytest.raises(WorkbenchError, match="is for the model 'small', and the service has 'big'"):
        ai_service(Chat, model=ScriptedModel(name="big"), system_message=prompt)
    service = ai_service(Chat, model=ScriptedModel(name="small"), system_message=prompt)
    other = ScriptedModel("Hello.")
    assert with_options(service, model=other).chat("Hi") == "Hello."
    assert other.requests[0].settings.seed == 3


def echoing(name="echo"):
    return ScriptedModel(name=name, otherwise=lambda request: request.messages[-1].text)


@pytest.mark.parametrize("key", ["service_id", "model_id"])
async def test_the_kernel_runs_a_prompt_for_an_unknown_model_only_on_a_named_one(key):
    usual, own = echoing(), echoing("small")
    kernel = Kernel({"default": usual, "own": own})
    kernel.add_plugin(Prompt.of("Hi", name="inner"), "p")
    prompt = Prompt.of("{{p.inner}}", execution_settings=[ExecutionSettings(**{key: "onw"})])
    for settings in (None, ExecutionSettings(service_id="default", model_id="smal")):
        with pytest.raises(WorkbenchError, match="Did you mean"):
            await kernel.invoke(prompt, settings=settings)
    assert len(await kernel.render(prompt)) == 1
    await kernel.invoke(prompt, settings=ExecutionSettings(service_id="own"))
    assert (len(usual.requests), len(own.requests)) == (0, 2)


async def test_the_kernel_refuses_a_missing_or_an_unused_variable():
    model = echoing()
    kernel = Kernel(model)
    language = InputVariable("language", default="French")
    prompt = Prompt.of("{{$language}}: {{$input}}", input_variables=[language])
    with pytest.raises(WorkbenchError, match="Did you mean 'language'"):
        await kernel.invoke(prompt, {"input": "Hi", "langauge": "Dutch"})
    with pytest.raises(WorkbenchError, match="'input' has no value"):
        await kernel.invoke(prompt)
    kernel.add_plugin(prompt, "p")
    with pytest.raises(WorkbenchError, match="no parameter 'langauge'"):
        await kernel.invoke(Prompt.of("{{p.prompt 'Hi' langauge='Dutch'}}"))
    assert model.requests == []
    assert (await kernel.render(prompt))[0].text == "French: "
    optional = [InputVariable("input", is_required=False)]
    assert (await kernel.invoke(Prompt.of("A{{$input}}", input_variables=optional))).output == "A"


async def test_arguments_may_be_shared_passed_on_and_changed_by_a_hook():
    kernel = Kernel(echoing())
    kernel.add_plugin([Prompt.of("{{$a}}", name="one"), Prompt.of("{{$b}}", name="two")], "p")
    shared = {"a": "1", "B": "2"}
    functions = "p.one", "p.two", Prompt.of("{{p.one}}{{p.two}}")
    assert [(await kernel.invoke(f, shared)).output for f in functions] == ["1", "2", "12"]
    hooks = Hooks()
    hooks.add(PromptRendering, lambda at: PromptRendering("p.one", {"a": "3", "added": "4"}))
    assert (await kernel.invoke("p.one", {"old": "3"}, hooks=hooks)).output == "3"


@pytest.mark.parametrize(
    "text", ["{{json this}}", "{{get (concat 'first' '-name')}}", "{{first-name}}"]
)
async def test_a_variable_may_be_read_in_roundabout_ways(text):
    prompt = Prompt.of(text, template_format="handlebars")
    assert "Ada" in (await Kernel(echoing()).invoke(prompt, {"first-name": "Ada"})).output


def test_commands_refuse_a_variable_that_the_prompt_cannot_use(p):
    p.prompt("say", "input_variables: [{name: tone, default: kind}]", "Be {{tone}}.")
    p.prompt("outer", text="{{sums-add b=1}} {{say 'brief'}}")
    hint = "Did you mean 'tone'?"
    p.refuses("run", "say", "--var", "tonne=rude", saying=hint)
    p.refuses("run", "outer", "--var", "a=1", "--var", "tonne=rude", saying=hint)
    for subject in ('target = "say"', 'prompt = "say"\ninput = "Hi"'):
        p.write("suites/a.toml", f'[[cases]]\nname = "a"\n{subject}\nvariables.tonne = "rude"')
        p.refuses("test", "--live", saying=hint)
    p.configure(assistant='prompt = "say"\nvariables.tonne = "rude"')
    p.refuses("ask", "Hi", saying=hint)
    p.configure(assistant='system = "Be {{tone}}."\nvariables.tone = "rude"')
    p.refuses("ask", "Hi", saying="no prompt file")
    p.asks_private("run", "outer", "--var", "a=1", "--var", "tone=rude", "--model", "onprem")


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("modle: onprem", "'modle'"),
        ("execution_settings: {default: {temprature: 0}}", "'temprature'"),
        ("function_choice_behavior: {function: [sums.add]}", "'function'"),
        ("response_format: {type: json_object, shema: {}}", "'shema'"),
        ("input_variables: [{name: a, defualt: b}]", "'defualt'"),
        ("model: mock\nmodel_id: onprem", "set twice"),
        ("function_choice_behavior: {type: required, functions: []}", "none to offer"),
        ("function_choice_behavior: {functions: [sums.ad]}", "no function 'sums.ad'"),
    ],
)
def test_a_key_without_effect_keeps_a_prompt_from_being_sent(p, keys, problem):
    p.write("prompts/a.yaml", f"template: Hi\n{keys}")
    p.refuses("run", "a", saying=problem)


def test_keys_for_another_service_and_usual_values_do_not(p):
    keys = "{onprem: {results_per_prompt: 1}, other: {top_k: 3}}"
    p.write("prompts/a.yaml", f"template: Hi\nexecution_settings: {keys}")
    p.asks_private("run", "a")


def test_a_file_that_does_not_load_stops_the_prompts_that_may_need_it(p):
    p.write("tools/price.py", "import no_such_package")
    p.prompt("every", "function_choice_behavior: auto", "Hi")
    p.prompt("named", "function_choice_behavior: {functions: [price]}", "Hi")
    p.prompt("calling", text="{{price-of}}")
    for name in ("every", "named", "calling"):
        p.refuses("run", name, saying="no_such_package")
    p.prompt("other", "model: onprem\nfunction_choice_behavior: {functions: [sums]}", "Hi")
    p.asks_private("run", "other")
