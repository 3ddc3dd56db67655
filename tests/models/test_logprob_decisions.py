import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench import AiMessage, ChatResponse, OutputError, Usage
from workbench.core import gate
from workbench.core.chat import TokenLogprobs
from workbench.core.concurrency import run_sync
from workbench.core.steps import InferenceStep
from workbench.models.decisions import DecisionRequest, Question, call_decision
from workbench.testing.scripted import ScriptedModel


def first_token(top, *, before=()):
    listed = tuple((token, math.log(share)) for token, share in top.items())
    tokens = (*(TokenLogprobs(token, 0) for token in before), TokenLogprobs(*listed[0], listed))
    return ChatResponse(AiMessage(listed[0][0]), "stop", Usage(50, 1), "m", 0.5, logprobs=tokens)


def believing(beliefs, *, listed=20):
    """Return a model that holds `beliefs`, spells three letters a token, and lists few tokens."""

    def answer(request):
        top = {}
        for letter, names in re.findall(r"^(?:-|(\w)\)) (.*)$", request.messages[-1].text, re.M):
            token = letter or names[:3]
            top[token] = top.get(token, 0) + sum(beliefs[name] for name in names.split(" OR "))
        likeliest = sorted(top, key=top.get, reverse=True)[:listed]
        return first_token({token: top[token] / sum(top.values()) for token in likeliest})

    return ScriptedModel(otherwise=answer)


def ask(model, options=("yes", "no")):
    request = DecisionRequest("text", (Question("q", "Which?", "choice", tuple(options)),))
    return run_sync(call_decision(model, request)).answers["q"]


def test_spellings_of_an_option_add_up_and_other_tokens_do_not_count():
    model = ScriptedModel(first_token({"Yes": 0.4, " yes": 0.2, "NO": 0.2, "Maybe": 0.2}))
    assert ask(model).probabilities == pytest.approx({"yes": 0.75, "no": 0.25})
    assert model.requests[0].settings.top_logprobs == 20


def test_options_that_share_a_first_token_are_told_apart():
    beliefs = {"refund full": 0.1, "refund part": 0.5, "keep": 0.4}
    model = believing(beliefs)
    answer = ask(model, beliefs)
    assert (answer.label, answer.probabilities) == ("refund part", pytest.approx(beliefs))
    assert len(model.requests) == 2


def test_more_options_than_the_server_lists_or_than_there_are_letters():
    for names in ([f"{n:02}x" for n in range(60)], [f"error {n}" for n in range(60)]):
        beliefs = {name: (place + 1) / 1830 for place, name in enumerate(names)}
        answer = ask(believing(beliefs), beliefs)
        assert answer.label == names[-1]
        assert answer.probabilities == pytest.approx(beliefs, abs=0.002)


def test_a_clear_answer_among_many_options_takes_one_request():
    beliefs = {f"{n:02}x": 0.00001 for n in range(60)} | {"win": 0.9994}
    model = believing(beliefs)
    assert ask(model, beliefs).label == "win"
    assert len(model.requests) == 1


@given(
    st.dictionaries(st.text("abc", min_size=1, max_size=5), st.integers(1, 99), min_size=2),
    st.integers(1, 6),
)
def test_any_options_get_probabilities_that_add_up(beliefs, listed):
    answer = ask(believing(beliefs, listed=listed), beliefs)
    assert list(answer.probabilities) == list(beliefs)
    assert sum(answer.probabilities.values()) == pytest.approx(1)


@pytest.mark.parametrize("before", [("**",), ("<think>", "no", "?", "</think>", "\n")])
def test_the_answers_token_is_found_after_markup_or_reasoning(before):
    model = ScriptedModel(first_token({"yes": 0.9, "no": 0.1}, before=before))
    assert ask(model).probabilities["yes"] == pytest.approx(0.9)


def test_a_model_that_reasons_first_is_given_room():
    model = ScriptedModel(ChatResponse(AiMessage(reasoning="Hm"), "length"), "No")
    assert ask(model).label == "no"
    assert [request.settings.max_tokens for request in model.requests] == [24, None]


@pytest.mark.parametrize(
    ("text", "label"),
    [("**No.**", "no"), ("No way, not yes", "no way"), ("I would say YES!", "yes")],
)
def test_a_server_without_logprobs_gives_the_label_alone(text, label):
    answer = ask(ScriptedModel(text), ["yes", "no", "no way"])
    assert (answer.label, answer.probabilities) == (label, None)


def test_an_answer_that_is_no_option_is_an_error():
    with pytest.raises(OutputError, match=r"'Nobody knows'.*none of: yes, no"):
        ask(ScriptedModel("Nobody knows"))


async def test_the_inner_requests_are_visible_and_counted_once():
    beliefs = {"refund full": 0.5, "refund part": 0.5}
    request = DecisionRequest("text", (Question("q", "Which?", "choice", tuple(beliefs)),))
    with gate.invocation("Test") as (_, invocation):
        response = await call_decision(believing(beliefs), request)
    assert [step.place for step in invocation.steps(InferenceStep)] == [
        "inference:q#0",
        "inference:q#1",
    ]
    assert invocation.total_usage == response.usage == Usage(100, 2)
    assert invocation.cost == 1
