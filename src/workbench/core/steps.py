"""The tree of steps that a list of events folds into. Each kind of step is a class to match on."""

from collections.abc import Iterable, Iterator
from typing import ClassVar, Literal, TypeAlias, TypeVar

from workbench.core import payloads
from workbench.core.chat import ChatRequest, ChatResponse, HostedCall, Usage
from workbench.core.events import Channel, Ended, Event, Failure, Noted, Started, Streamed
from workbench.core.notes import DebuggerNote, FallbackNote, Note, PausedNote
from workbench.core.payloads import StepInput, StepOutput
from workbench.core.sources import Source

Status: TypeAlias = Literal["running", "ok", "failed", "cancelled"]
N = TypeVar("N", bound=Note)
S = TypeVar("S", bound="Step")

STEP_KINDS: dict[str, type["Step"]] = {}
_BUILT_IN_MODELS = ("local", "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2")


class Step:
    """One step, as far as its events have told. One from a later version has no other class."""

    input_type: ClassVar[type[StepInput]] = payloads.UnknownInput
    no_output: ClassVar[StepOutput] = payloads.UnknownOutput()
    input: StepInput
    output: StepOutput

    def __init_subclass__(cls) -> None:
        if "output" in cls.__annotations__:
            cls.input_type = cls.__annotations__["input"]
            cls.no_output = cls.__annotations__["output"]()
            STEP_KINDS[vars(cls.input_type)["kind"]] = cls

    def __init__(self, start: Started, parent: "Step | None", place: str) -> None:
        self.start = start
        self.parent = parent
        self.place = place
        """Its part of the address: `turn2` for a root, else as in `tool:add#1`."""
        self.input, self.output = start.input, self.no_output
        self.end: Ended | None = None
        self.children: list[Step] = []
        self.notes: list[Noted] = []
        self.pieces: list[Streamed] = []
        self.runs_elsewhere = False
        """Set on the root of a stored turn that another process is still running."""

    @staticmethod
    def of(start: Started, parent: "Step | None" = None, place: str = "") -> "Step":
        return step_class(start.input)(start, parent, place)

    def finish(self, end: Ended) -> None:
        self.end, self.output = end, end.output

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.address} {self.status}>"

    @property
    def id(self) -> str:
        return self.start.step

    @property
    def kind(self) -> str:
        """Its kind as addresses and files spell it. To tell kinds apart, match on the class."""
        return self.input.kind

    @property
    def name(self) -> str:
        return self.start.name

    @property
    def status(self) -> Status:
        return self.end.status if self.end else "running"

    @property
    def error(self) -> Failure | None:
        return self.end.error if self.end else None

    @property
    def is_paused(self) -> bool:
        """Whether its turn stands stored at a step that waits for a person."""
        steps = () if self.end else self.root.walk()
        return any(step.end is None and step.noted(PausedNote) for step in steps)

    @property
    def unfinished(self) -> Literal["running", "paused", "interrupted"]:
        """Why a stored step has no end."""
        return (
            "running" if self.root.runs_elsewhere else "paused" if self.is_paused else "interrupted"
        )

    @property
    def reused(self) -> bool:
        return self.end is not None and self.end.reused

    @property
    def seconds(self) -> float | None:
        return self.end.time - self.start.time if self.end else None

    @property
    def address(self) -> str:
        """Its place in the tree, as in `turn2/tool:add#1/chat#0`."""
        return f"{self.parent.address}/{self.place}" if self.parent else self.place

    @property
    def root(self) -> "Step":
        return self.parent.root if self.parent else self

    @property
    def usage(self) -> Usage | None:
        """The tokens of this step alone, if it is a model call that reported them."""
        return None

    @property
    def cost(self) -> float | None:
        """In US dollars, if it is a model call whose price is known."""
        return None

    @property
    def seconds_to_first_token(self) -> float | None:
        """It is counted from the end of any hold in the debugger."""
        if not self.pieces:
            return None
        first = self.pieces[0].time
        held = [e.time for e in self.notes if type(e.note) is DebuggerNote and e.time <= first]
        return first - max([self.start.time, *held])

    @property
    def edits(self) -> list[DebuggerNote]:
        """What the user changed in the debugger. An answer that is reused must still say so."""
        return [note for note in self.noted(DebuggerNote) if note.changes]

    def streamed(self, channel: Channel = "text") -> str:
        return "".join(piece.text for piece in self.pieces if piece.channel == channel)

    def noted(self, kind: type[N]) -> list[N]:
        return [event.note for event in self.notes if isinstance(event.note, kind)]

    def children_of(self, kind: type[S]) -> list[S]:
        return [child for child in self.children if isinstance(child, kind)]

    def walk(self, *, nested: bool = True) -> Iterator["Step"]:
        """Yield the steps below this one, depth first.

        With `nested=False`, a nested invocation is yielded but not entered.
        """
        waiting = self.children[::-1]
        while waiting:
            step = waiting.pop()
            yield step
            if nested or not isinstance(step, InvocationStep):
                waiting.extend(reversed(step.children))


def step_class(input: StepInput) -> type[Step]:
    return STEP_KINDS.get(input.kind, Step)


class ModelStep(Step):
    """A call to a model of any kind."""

    input: payloads.ModelInput

    @property
    def usage(self) -> Usage | None:
        return self._priced.usage if self._priced else None

    @property
    def cost(self) -> float | None:
        cost = self._priced.cost if self._priced else None
        return 0.0 if cost is None and self.is_embedded else cost

    @property
    def last_asked(self) -> str:
        """The name of its model, or of the one that a fallback or the debugger put in its place."""
        edits = (change for note in self.noted(DebuggerNote) for change in note.changes)
        names = [str(change.after).strip() for change in edits if change.path == "model"]
        return [self.input.model, *names, *(note.model for note in self.noted(FallbackNote))][-1]

    @property
    def is_embedded(self) -> bool:
        """Whether its model ran in the process. Traces tell that by the name and the address."""
        name = self.last_asked
        if not (name in _BUILT_IN_MODELS or name.startswith("hf:") or name.endswith(".gguf")):
            return False
        attempts = self.children_of(HttpStep)
        own = [a for a in attempts if a.status == "ok"] if self.noted(FallbackNote) else attempts
        return not any(sent.input.url.startswith("https:") for sent in own)

    @property
    def _priced(self) -> payloads.PricedOutput | ChatResponse | None:
        return self.output if isinstance(self.output, payloads.PricedOutput) else None


class CallStep(Step):
    """A call of the user's own code, which may have side effects."""

    input: payloads.CallInput


class TransportStep(Step):
    """How a model call was carried out. Reruns do not compare these."""


class InvocationStep(Step):
    input: payloads.InvocationInput
    output: payloads.InvocationOutput


class PromptStep(Step):
    input: payloads.PromptInput
    output: payloads.PromptOutput


class ClockStep(Step):
    input: payloads.ClockInput
    output: payloads.ClockOutput


class MemoryStep(Step):
    """Named `read`, `write` or `summary`."""

    input: payloads.MemoryInput
    output: payloads.MemoryOutput


class GuardrailStep(Step):
    input: payloads.GuardrailInput
    output: payloads.GuardrailOutput


class RetrievalStep(Step):
    input: payloads.RetrievalInput
    output: payloads.RetrievalOutput


class RetrieverStep(Step):
    input: payloads.RetrieverInput
    output: payloads.RetrieverOutput


class ChatStep(ModelStep):
    """A service's own call has no name. That of a component is named for its purpose."""

    input: payloads.ChatInput
    output: payloads.ChatOutput

    @property
    def request(self) -> ChatRequest:
        return self.input.request

    @property
    def response(self) -> ChatResponse | None:
        return self.output.response

    @property
    def hosted_calls(self) -> tuple[HostedCall, ...]:
        return self.response.hosted_calls if self.response else ()

    @property
    def citations(self) -> tuple[Source, ...]:
        return self.response.citations if self.response else ()

    @property
    def _priced(self) -> ChatResponse | None:
        return self.response


class EmbeddingStep(ModelStep):
    input: payloads.EmbeddingInput
    output: payloads.EmbeddingOutput


class ScoringStep(ModelStep):
    input: payloads.ScoringInput
    output: payloads.ScoringOutput


class ModerationStep(ModelStep):
    input: payloads.ModerationInput
    output: payloads.ModerationOutput


class DecisionStep(ModelStep):
    input: payloads.DecisionInput
    output: payloads.DecisionOutput


class ToolStep(CallStep):
    input: payloads.ToolInput
    output: payloads.ToolOutput


class FunctionStep(CallStep):
    """A function that a template or a kernel calls, or an agent with side effects."""

    input: payloads.FunctionInput
    output: payloads.FunctionOutput


class ApprovalStep(Step):
    input: payloads.ApprovalInput
    output: payloads.ApprovalOutput


class AgentStep(Step):
    input: payloads.AgentInput
    output: payloads.AgentOutput


class HumanStep(Step):
    input: payloads.HumanInput
    output: payloads.HumanOutput


class HttpStep(TransportStep):
    input: payloads.HttpInput
    output: payloads.HttpOutput


class InferenceStep(TransportStep):
    input: payloads.InferenceInput
    output: payloads.InferenceOutput


class StepTree:
    """Folds events into steps one at a time, so it serves live turns and stored ones alike."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.roots: list[Step] = []
        self.steps: dict[str, Step] = {}
        self._occurrences: dict[tuple[str, str], int] = {}
        for event in events:
            self.add(event)

    def add(self, event: Event) -> Step | None:
        """Fold `event` in, and return the step that it belongs to."""
        if isinstance(event, Started):
            return self._start(event)
        step = self.steps.get(event.step)
        if step is not None:
            match event:
                case Streamed():
                    step.pieces.append(event)
                case Ended():
                    step.finish(event)
                case Noted():
                    step.notes.append(event)
        return step

    def undo(self, event: Event) -> None:
        """Take back `event`, which must be the latest one added."""
        if (step := self.steps.get(event.step)) is None:
            return
        match event:
            case Started():
                del self.steps[step.id]
                (step.parent.children if step.parent else self.roots).pop()
                if step.parent:
                    self._occurrences[step.parent.id, step.place.rpartition("#")[0]] -= 1
            case Streamed():
                step.pieces.pop()
            case Ended():
                step.end, step.output = None, step.no_output
            case Noted():
                step.notes.pop()

    def _start(self, event: Started) -> Step:
        parent = self.steps.get(event.parent) if event.parent else None
        if parent is None:
            step = Step.of(event, None, f"turn{len(self.roots) + 1}")
            self.roots.append(step)
        else:
            label = f"{event.kind}:{event.name}" if event.name else event.kind
            earlier = self._occurrences.get(kin := (parent.id, label), 0)
            step = Step.of(event, parent, f"{label}#{earlier}")
            self._occurrences[kin] = earlier + 1
            parent.children.append(step)
        self.steps[event.step] = step
        return step
