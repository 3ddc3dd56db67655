import pytest

from tests.support.recorded import Unreachable, plan, record, reloaded, rerun
from workbench.core.messages import Attachment, UserMessage
from workbench.core.sensitive import find_sensitive
from workbench.core.sources import Source
from workbench.guardrails.verdicts import Verdict
from workbench.memory.window import ChatMemory
from workbench.rag.augmentor import RetrievalAugmentor
from workbench.testing.scripted import ScriptedModel, tool_call
from workbench.traces.file import trace_text
from workbench.traces.redaction import redact_trace

SAMPLES = [
    ("email", "Write to {}.", "josé.n+x@mail.acme.org"),
    ("phone", "Call {}, please.", "+44 20 7946 0958"),
    ("phone", "Call {}.", "(415) 555-0199"),
    ("card", "Card {} expires.", "4111 1111 1111 1111"),
    ("card", "Card {}.", "378282246310005"),
    ("iban", "Pay to {}.", "DE89 3704 0044 0532 0130 00"),
    ("ssn", "SSN {}.", "078-05-1120"),
    ("ip", "From {}.", "203.0.113.77"),
    ("secret", "Key {} leaked.", "sk-proj-" + "aB3" * 8),
    ("secret", "Authorization: Bearer {}", "abc123def456ghi789"),
    ("secret", "My password is {}.", "hunter2!x"),
    ("secret", "postgres://app:{}@db/main", "swordfish"),
    ("secret", "{}", "-----BEGIN PRIVATE KEY-----\nMIIE+v/Q\n-----END PRIVATE KEY-----"),
]


@pytest.mark.parametrize(("kind", "sentence", "value"), SAMPLES)
async def test_each_kind_is_replaced_everywhere_and_the_copy_still_replays(kind, sentence, value):
    text = sentence.format(value)
    assert [(text[a:b], found) for a, b, found in find_sensitive(text)] == [(value, kind)]

    def note(text: str) -> dict:
        return {"saved": text}

    def notice(request):
        return Verdict("pass", ", ".join(found.kind for found in find_sensitive(request.text)))

    def wired(model, message):
        retriever = RetrievalAugmentor(lambda query: [Source(f"On file: {text}")])
        options = {"tools": [note], "augmentor": retriever, "input_guardrails": [notice]}
        return plan(model, message, system=f"Ours: {text}", memory=ChatMemory(), **options)

    trace = await record(wired(ScriptedModel(tool_call("note", text=f"\n{text}"), text), text))
    redacted = redact_trace(trace)
    copy = reloaded(redacted.trace)

    assert redacted.counts == {kind: 1}
    assert value.split("\n")[-2:][0][-8:] not in trace_text(copy)
    (turn,) = copy.turns
    assert turn.text == turn.user_message.text == turn.chat_calls[1].streamed()
    _, diff = await rerun(copy, wired(Unreachable(), turn.user_message.text))
    assert not diff.differences


@pytest.mark.parametrize(
    "text",
    [
        "17 * 23 = 391 on 2026-03-31 at 14:00:05, for $1,234,567.89",
        "Order 4111111111111112 of version 1.2.3.4.5 at 127.0.0.1",
        "password: string, and the token is valid",
        "a." * 100_000 + "1 " * 100_000 + "eyJ" * 100_000,
    ],
    ids=lambda text: text[:12],
)
def test_ordinary_text_is_left_alone(text):
    assert find_sensitive(text) == []


async def test_different_values_stay_different_and_names_can_be_added():
    message = "Ann Lee <ann@acme.org> wrote to bob@acme.org; ANN LEE is ann@acme.org."
    redacted = redact_trace(await record(plan(ScriptedModel("Yes."), message)), ["ann lee"])
    assert redacted.trace.turns[0].user_message.text == (
        "[redacted 1] <redacted1@example.com> wrote to redacted2@example.com; "
        "[redacted 1] is redacted1@example.com."
    )


async def test_arguments_that_are_numbers_or_known_by_their_key():
    def pay(card: int, password: str) -> str:
        return "Paid."

    model = ScriptedModel(tool_call("pay", card=4111111111111111, password="hunter22"), "Done.")
    copy = redact_trace(await record(plan(model, tools=[pay]))).trace
    assert copy.turns[0].tool_executions[0].arguments == {
        "card": 4000000000000010,
        "password": "sk-redacted000000000001",
    }
    assert (await rerun(copy, plan(Unreachable(), tools=[pay])))[1].first is None


async def test_a_changed_prompt_still_shows_in_a_redacted_copy():
    trace = await record(plan(ScriptedModel("Hi."), "ann@acme.org", system="Mail help@acme.org."))
    copy = redact_trace(trace).trace
    message = copy.turns[0].user_message.text
    _, diff = await rerun(copy, plan(Unreachable(), message, system="Never mail help@acme.org."))
    assert diff.first.address == "turn1/prompt#0"


async def test_text_attachments_are_redacted_and_other_files_left_out():
    table = Attachment("text/plain", b"name,email\nBob,bob@acme.org", name="ann@acme.org.csv")
    photo = Attachment("image/png", b"\x89PNG bob", name="card.png")

    def fetch() -> str:
        return f"data:text/plain;base64,{table.base64} data:image/png;base64,{photo.base64}"

    model = ScriptedModel(tool_call("fetch"), "Noted.")

    def asking(model, message):
        async def render(arguments):
            return (message,)

        return plan(model, render=render, tools=[fetch])

    redacted = redact_trace(await record(asking(model, UserMessage("Look", (table, photo)))))
    copy = reloaded(redacted.trace)

    first, second = copy.turns[0].user_message.attachments
    assert first.data.startswith(b"name,email\nBob,redacted") and b"left out" in second.data
    assert not any(old in trace_text(copy) for old in ("acme.org", table.base64, photo.base64))
    assert "not text (1) were left out" in redacted.report
    again = asking(Unreachable(), copy.turns[0].user_message)
    assert (await rerun(copy, again))[1].first is None


async def test_short_and_cut_secrets_go_and_words_that_hold_them_stay():
    token = "ghp_" + "madeup00" * 4
    answer = f"horse, not horses; abc; {token[:14]}…"
    message = f"DB_PASS=horse {token} host=db password=abc"
    copy = redact_trace(await record(plan(ScriptedModel(answer), message))).trace
    one, two, three = (f"sk-redacted{number:012}" for number in (1, 2, 3))
    assert copy.turns[0].user_message.text == f"DB_PASS={one} {two} host=db password={three}"
    assert copy.turns[0].text == f"{one}, not horses; abc; {two}…"


async def test_a_copy_replays_when_a_tool_s_error_held_the_secret():
    def login(password: str) -> str:
        raise ValueError(f"No account for {password}")

    model = ScriptedModel(tool_call("login", password="madeuphorse"), "It failed.")
    copy = redact_trace(await record(plan(model, tools=[login]))).trace
    assert "madeuphorse" not in trace_text(copy)
    assert (await rerun(copy, plan(Unreachable(), tools=[login])))[1].first is None
