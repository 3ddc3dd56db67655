"""Guardrails add up, and a guard that could never run is refused."""

from typing import Protocol

import pytest

from tests.support.decisions import FixedDecisions
from tests.support.services import Chat, scripted
from workbench import (
    DeclarationError,
    GuardrailError,
    ModerationError,
    Result,
    Source,
    decision_service,
    input_guardrails,
    moderate,
    output_guardrails,
    with_options,
)
from workbench.agents import agent, decide, decision_agent
from workbench.guardrails import cites_source, redact, regex
from workbench.testing import ScriptedModel


def named(name):
    def guardrail(request):
        return None

    guardrail.name = name
    return guardrail


def ran(method):
    return [verdict.name for verdict in method("hi").invocation.verdicts]


def service_of(interface, **options):
    options = {"input_guardrails": [named("service")], **options}
    return scripted(otherwise="ok", interface=interface, **options)[0]


@input_guardrails(named("base"))
class Base(Protocol):
    @input_guardrails(named("overridden"))
    def ask(self, message: str) -> Result[str]: ...


@input_guardrails(named("class"))
class Derived(Base, Protocol):
    @input_guardrails(named("method"))
    def ask(self, message: str) -> Result[str]: ...

    def plain(self, message: str) -> Result[str]: ...

    @input_guardrails(named("alone"), replace=True)
    def alone(self, message: str) -> Result[str]: ...

    @input_guardrails(replace=True)
    def unguarded(self, message: str) -> Result[str]: ...


def test_guardrails_add_up_the_nearest_first_unless_one_replaces():
    service = service_of(Derived)
    assert ran(service.ask) == ["method", "overridden", "class", "base", "service"]
    assert ran(service.plain) == ["class", "base", "service"]
    assert (ran(service.alone), ran(service.unguarded)) == (["alone"], [])


def test_a_class_replaces_only_what_it_inherits():
    @input_guardrails(named("own"), replace=True)
    class Apart(Protocol):
        def other(self, message: str) -> Result[str]: ...

    class Both(Apart, Base, Protocol): ...

    @input_guardrails(named("own"), replace=True)
    class Below(Base, Protocol): ...

    assert ran(service_of(Both).ask) == ["overridden", "own", "base", "service"]
    assert ran(service_of(Below).ask) == ["overridden", "own"]


def test_a_repeated_guardrail_runs_once():
    class Repeating(Protocol):
        @input_guardrails(redact())
        def ask(self, message: str) -> Result[str]: ...

    assert ran(service_of(Repeating, input_guardrails=[redact()]).ask) == ["redact"]


def test_with_options_adds_guardrails_unless_it_is_told_to_replace_them():
    service = with_options(service_of(Derived), input_guardrails=[named("first")])
    service = with_options(service, input_guardrails=[named("second")])
    assert ran(service.plain) == ["second", "first", "class", "base", "service"]
    assert ran(service.alone) == ["second", "first", "alone"]
    assert ran(with_options(service, input_guardrails=[], replace_guardrails=True).ask) == []
    with pytest.raises(DeclarationError, match="replace_guardrails"):
        with_options(service, input_guardrails=[])


def test_an_overriding_method_keeps_moderation_and_output_guardrails():
    class Guarded(Protocol):
        @moderate
        @output_guardrails(regex(forbid="bad"), max_retries=0)
        def say(self, message: str) -> str: ...

    class Redeclared(Guarded, Protocol):
        def say(self, message: str) -> str: ...

    ratings = ('{"flagged": true, "category": "hate"}', '{"flagged": false, "category": "none"}')
    service, _ = scripted(
        otherwise="bad", interface=Redeclared, moderation_model=ScriptedModel(*ratings)
    )
    with pytest.raises(ModerationError):
        service.say("a")
    with pytest.raises(GuardrailError) as raised:
        service.say("b")
    assert len(raised.value.verdicts) == 1


@input_guardrails(redact())
def guarded_function(text: str) -> str:
    return text


@input_guardrails(redact())
class GuardedDecision(Protocol):
    @decide("Is it urgent?")
    def urgent(self, text: str) -> bool: ...


class WithBody(Base):
    def ask(self, message: str) -> str:
        return message.upper()

    def say(self, message: str) -> str: ...


NEVER_RUN = {
    "moderation_model": lambda: scripted(moderation_model=ScriptedModel()),
    "later moderation_model": lambda: with_options(scripted()[0], moderation_model=ScriptedModel()),
    "cites_source": lambda: scripted(interface=Chat, output_guardrails=[cites_source()]),
    "later cites_source": lambda: with_options(scripted()[0], output_guardrails=[cites_source()]),
    "cites_source instead": lambda: with_options(
        scripted(retriever=lambda query: [])[0],
        retriever=None,
        output_guardrails=[cites_source()],
        replace_guardrails=True,
    ),
    "empty decorator": input_guardrails,
    "overridden by a body": lambda: scripted(interface=WithBody),
    "function agent": lambda: agent(guarded_function),
    "tool": lambda: scripted(tools=[guarded_function]),
    "decision service": lambda: decision_service(GuardedDecision, model=FixedDecisions(1)),
    "decision agent": lambda: decision_agent(GuardedDecision, model=FixedDecisions(1)),
    "decision as a service": lambda: scripted(interface=GuardedDecision),
}


@pytest.mark.parametrize("build", NEVER_RUN.values(), ids=NEVER_RUN)
def test_what_would_have_no_effect_is_refused(build):
    with pytest.raises(
        DeclarationError, match=r"never run|no method uses|nothing|would (pass|not)"
    ):
        build()


def test_cites_source_may_be_added_to_a_service_that_has_a_retriever():
    service, _ = scripted("No idea.", "It is [1].", retriever=lambda query: [Source("A fact.")])
    assert with_options(service, output_guardrails=[cites_source()]).say("Hi") == "It is [1]."
