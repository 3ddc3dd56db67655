"""What each kind of step is given and what it gives. docs/trace-format.md lists their stored form.

Every field of an output has a default, which is what a step holds until it has ended well. A value
that may be None is UNSET where there is none.
"""

from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from workbench.core.chat import ChatRequest, ChatResponse, ChatSettings, Usage
from workbench.core.decisions import Answer, Question
from workbench.core.event_fields import Payload
from workbench.core.jsondata import Amount, Count, Json, JsonObject, Number, to_json
from workbench.core.messages import Attachment, Message, UserMessage
from workbench.core.overrides import Overrides
from workbench.core.sources import Source

Messages = tuple[Message, ...]
TRIAL = "why trial"
"""The service of an invocation that `why` made. No class or function can have this name."""


class StepInput(Payload, frozen=True):
    @property
    def kind(self) -> str:
        raise NotImplementedError


class StepOutput(Payload, frozen=True):
    @property
    def is_answer(self) -> bool:
        """Whether it can answer a rerun's step. An imported one may hold only figures."""
        return bool(self.fields().keys() - {"usage", "cost", "model"})


class ModelInput(StepInput, frozen=True):
    model: str = ""


class PricedOutput(StepOutput, frozen=True):
    usage: Usage | None = None
    cost: Amount | None = None


class Features(Payload, frozen=True):
    """What an invocation was set up with, whether or not it used it."""

    tools: bool
    memory: bool
    retrieval: bool


class ToolInstructions(Payload, frozen=True):
    """What an MCP server adds to the system message while any of these tools is offered."""

    text: str
    tools: tuple[str, ...]


class PromptVersion(Payload, frozen=True):
    """Which text of a prompt file ran. The number holds only in one state folder."""

    name: str
    digest: str
    number: Count | None = None

    @property
    def label(self) -> str:
        return self.name if self.number is None else f"{self.name}@{self.number}"


class InvocationInput(StepInput, frozen=True):
    kind = "invocation"
    service: str = ""
    method: str = ""
    arguments: JsonObject = {}
    memory_id: Json = None
    model: str | None = None
    returns: str = ""
    """`text`, `structured` or `none`."""
    features: Features | None = None
    assistant: str | None = None
    conversation: str | None = None
    message: str | None = None
    """What the user typed, where a service has its own name for that argument."""
    overrides: Overrides | None = None
    tools: dict[str, bool] | None = None
    """The switch of each of the assistant's tools."""
    mcp_tools: tuple[str, ...] = ()
    mcp_instructions: tuple[ToolInstructions, ...] = ()
    target: str | None = None
    prompt: str | None = None
    prompt_version: PromptVersion | None = None
    case: str | None = None
    judging: str | None = None
    """The id of the invocation that this one holds against a case's expectations."""
    simulated_user: bool = False
    """It writes the next message of a case's simulated user."""
    context_digest: str | None = None
    """Tells one case's tool context from another's. The context itself is never recorded."""
    rerun_of: str | None = None
    recorded_by: str | None = None
    server: str | None = None
    """The address of the model's server, where no call of a rerun went there."""
    redacted: bool = False
    redacted_kinds: tuple[str, ...] | None = None

    def __or__(self, other: "InvocationInput") -> "InvocationInput":
        """Return these fields, overridden by those that `other` sets."""
        fields = other.fields()
        if not other.arguments:
            del fields["arguments"]
        return replace(self, **fields) if fields else self


class InvocationOutput(StepOutput, frozen=True):
    messages: Messages = ()
    """The accepted answer."""
    text: str | None = None
    value: Json = UNSET
    """What was returned, unless that is the text."""
    stdout: str | None = None
    """In the recording of a case with a command, the last turn has all that the program printed."""

    @classmethod
    def of(cls, returned: object) -> "InvocationOutput":
        return cls(text=returned) if type(returned) is str else cls(value=to_json(returned))


class PromptInput(StepInput, frozen=True):
    kind = "prompt"


class PromptOutput(StepOutput, frozen=True):
    messages: Messages = ()


class ClockInput(StepInput, frozen=True):
    kind = "clock"


class ClockOutput(StepOutput, frozen=True):
    now: str = ""


class MemoryInput(StepInput, frozen=True):
    kind = "memory"
    messages: Messages = ()
    """What a write adds, or the turn that holds a new summary."""
    replaces: Count | None = None
    """How many messages at the start of the history a summary stands for."""


class MemoryOutput(StepOutput, frozen=True):
    messages: Messages | None = None
    """What a read found."""


class GuardrailInput(StepInput, frozen=True):
    kind = "guardrail"
    stage: str = "output"
    attempt: Count = 1
    messages: Messages = ()
    part: str | None = None
    """What is checked, where that is not the user's message or the answer."""


class GuardrailOutput(StepOutput, frozen=True):
    outcome: str = ""
    message: str | None = None
    text: str | None = None
    instruction: str | None = None


class RetrievalInput(StepInput, frozen=True):
    kind = "retrieval"
    query: str = ""


class RetrievalOutput(StepOutput, frozen=True):
    sources: tuple[Source, ...] = ()


class RetrieverInput(StepInput, frozen=True):
    kind = "retriever"
    query: str = ""
    fingerprint: Json = None
    """Changes when the documents or the settings of the search do."""


class IndexSearch(Payload, frozen=True):
    """What a document index says of one search."""

    method: str = ""
    words: tuple[str, ...] = ()
    top_k: Count | None = None
    min_score: Number | None = None
    filter: JsonObject | None = None
    documents: Count | None = None
    passages: Count | None = None
    unembedded: Count | None = None
    skipped: Count | None = None
    first_skipped: dict[str, str] | None = None
    left_out: dict[str, str] | None = None
    """The documents that could not be searched, each with the reason."""


class Ranking(Payload, frozen=True):
    """A passage's places in one search. One that was not returned is held in `missed`."""

    place: Count | None = None
    keyword: Count | None = None
    vector: Count | None = None
    missed: Source | None = None


class RetrieverOutput(StepOutput, frozen=True):
    sources: tuple[Source, ...] | None = None
    search: IndexSearch | None = None
    candidates: tuple[Ranking, ...] = ()


class ChatInput(ModelInput, frozen=True):
    kind = "chat"
    attempt: Count = 1
    request: ChatRequest = ChatRequest(())
    api: str | None = None
    extra_body: JsonObject | None = None
    """With `api`, what the model adds to each request."""
    reconstructed: bool = False
    """Whether it was pieced together from spans or an older file, and may lack what was sent."""


class ChatOutput(StepOutput, frozen=True):
    response: ChatResponse | None = None


class CallInput(StepInput, frozen=True):
    arguments: Json = {}
    """An object, or the model's own text where that is broken."""


class ToolInput(CallInput, frozen=True):
    kind = "tool"
    call_id: str = ""
    code: str | None = None
    """The fingerprint of the tool's code, where that is known."""


class ToolOutput(StepOutput, frozen=True):
    result: str | None = None
    messages: Messages = ()
    """Holds the result's images and files, so that a trace stores each of them once."""

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        held = (message for message in self.messages if isinstance(message, UserMessage))
        return tuple(item for message in held for item in message.attachments)


class FunctionInput(CallInput, frozen=True):
    kind = "function"
    code: str | None = None


class FunctionOutput(StepOutput, frozen=True):
    result: Json = UNSET


class ApprovalInput(CallInput, frozen=True):
    kind = "approval"


class ApprovalOutput(StepOutput, frozen=True):
    approved: bool | None = None
    reason: str | None = None


class EmbeddingInput(ModelInput, frozen=True):
    kind = "embedding"
    texts: tuple[str, ...] = ()
    dimensions: Count | None = None


class EmbeddingOutput(PricedOutput, frozen=True):
    vectors: tuple[str, ...] | None = None
    """Each is base64 of little-endian 32-bit floats."""


class ScoringInput(ModelInput, frozen=True):
    kind = "scoring"
    query: str = ""
    texts: tuple[str, ...] = ()


class ScoringOutput(PricedOutput, frozen=True):
    scores: tuple[Number, ...] | None = None


class ModerationInput(ModelInput, frozen=True):
    kind = "moderation"
    texts: tuple[str, ...] = ()


class ModerationOutput(PricedOutput, frozen=True):
    flagged: bool | None = None
    categories: tuple[str, ...] = ()


class DecisionInput(ModelInput, frozen=True):
    kind = "decision"
    input: str = ""
    questions: tuple[Question, ...] = ()
    settings: ChatSettings | None = None
    thresholds: dict[str, Number] | None = None


class DecisionOutput(PricedOutput, frozen=True):
    answers: dict[str, Answer] | None = None
    model: str | None = None


class AgentInput(StepInput, frozen=True):
    kind = "agent"
    type: str = ""
    """`service`, `decision`, `function`, `human`, or a workflow such as `loop`."""
    description: str = ""
    arguments: JsonObject = {}
    output_key: str | None = None
    background: bool = False
    attempt: Count | None = None
    round: Count | None = None
    item: Count | None = None


class AgentOutput(StepOutput, frozen=True):
    value: Json = UNSET
    skipped: str | None = None


class HumanInput(StepInput, frozen=True):
    kind = "human"
    question: str = ""


class HumanOutput(StepOutput, frozen=True):
    answer: str | None = None


class TextsSlice(Payload, frozen=True):
    """Which of the outer step's texts went under `key` of a body."""

    key: str
    start: Count
    end: Count


class HttpInput(StepInput, frozen=True):
    """One attempt at a model call, with what is needed to rebuild its body."""

    kind = "http"
    method: str = ""
    url: str = ""
    api: str | None = None
    origin: str | None = None
    quirks: tuple[str, ...] = ()
    parameters: JsonObject | None = None
    request: ChatRequest | None = None
    """Set where it is not that of the outer step."""
    texts: TextsSlice | None = None


class HttpOutput(StepOutput, frozen=True):
    status: Count | None = None
    body: str | None = None
    """The text of a refusal."""
    reply: JsonObject | None = None
    """What another program was sent, if it came whole."""
    stream: JsonObject | None = None
    """The same if it was streamed, as `protocols.stored_replies` writes it."""


class InferenceInput(StepInput, frozen=True):
    """One of the requests that a call is carried out with: a chat, or a text to continue."""

    kind = "inference"
    model: str | None = None
    request: ChatRequest | None = None
    prompt: str | None = None
    options: JsonObject | None = None


class InferenceOutput(StepOutput, frozen=True):
    text: str | None = None
    usage: Usage | None = None


class UnknownInput(StepInput, frozen=True):
    """The input of a step from a later version."""

    later_kind: str
    content: JsonObject

    @property
    def kind(self) -> str:
        return self.later_kind

    def data(self) -> dict[str, Any]:
        return self.content


class UnknownOutput(StepOutput, frozen=True):
    content: JsonObject = {}

    def data(self) -> dict[str, Any]:
        return self.content
