"""The keys of a suite file."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations
from typing import Annotated, Any, Literal

from workbench.core.patterns import user_pattern
from workbench.experiments.suites.promptfoo import Assertion
from workbench.project.config.file import Positive, SettingsTable
from workbench.project.config.tables import After, Before, Filled, Limits, Table

FORMAT_VERSION = 1
MAX_CASES = 100_000
MAX_SIMULATED_TURNS = 100


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _as_texts(value: object) -> object:
    items = value if isinstance(value, list) else [value]
    return [str(item) if type(item) is int else item for item in items]


def _as_orders(value: object) -> object:
    """A suite's order and its case's are two rules, so one order is kept as a list of one."""
    is_several = isinstance(value, list) and all(isinstance(item, list) for item in value)
    return value if is_several else [value]


def _short_for(key: str) -> Callable[[object], object]:
    """Return what reads one table or several, where a plain value stands for `{key = value}`."""

    def read(value: object) -> object:
        items = value if isinstance(value, list) else [value]
        return [item if isinstance(item, dict) else {key: item} for item in items]

    return read


def _has_words(given: list[str] | str) -> list[str] | str:
    if any(not text.strip() for text in ([given] if isinstance(given, str) else given)):
        raise ValueError("this is blank, and every text contains that. Give it some words.")
    return given


def _is_supported(cells: list[str]) -> list[str]:
    for cell in cells:
        Assertion.read(cell)
    return cells


def _compiles(patterns: list[str]) -> list[str]:
    for pattern in patterns:
        try:
            user_pattern(pattern)
        except ValueError as error:
            raise ValueError(f"this is not a regular expression ({error}).") from None
    return patterns


def _is_a_message(text: str) -> str:
    if not text.strip():
        raise ValueError("this is blank. It is the message that the assistant gets.")
    return text


def _is_a_goal(text: str) -> str:
    if not text.strip():
        raise ValueError("this is blank. Say who the user is, and what they want.")
    return text


def _is_in_words(value: object) -> object:
    if isinstance(value, str):
        raise ValueError('no shell reads this, so give a list, as in ["python", "app.py"].')
    return value


Texts = Annotated[list[Filled], Before(_as_texts)]
_Words = Annotated[Texts, After(_has_words)]
_Patterns = Annotated[Texts, After(_compiles)]


class ExpectedCall(Table):
    """A call of the model's. Arguments that are left out may be anything."""

    name: Filled
    arguments: dict[str, Any] = {}


Calls = Annotated[list[ExpectedCall], Before(_short_for("name"))]


class ExpectedVerdict(Table):
    """What one of the assistant's own guardrails must have said."""

    guardrail: Filled
    outcome: Literal["pass", "rewrite", "fail", "fatal", "retry", "reprompt"] = "pass"


class Judge(Table):
    """A model's opinion. With a `threshold`, it is asked as a decision model."""

    rubric: Filled
    model: str | None = None
    threshold: Annotated[float, Limits(ge=0, le=1)] | None = None


class Expect(Table):
    """What must hold of a case, or of one turn. Unless `error` is set, it must also succeed."""

    contains: _Words = []
    not_contains: _Words = []
    regex: _Patterns = []
    not_regex: _Patterns = []
    equals: Any = None
    json_schema: str | dict[str, Any] | None = None
    tool_called: Calls = []
    tool_not_called: Calls = []
    tool_order: Annotated[list[Calls], Before(_as_orders)] = []
    no_other_tools: bool = False
    verdict: Annotated[list[ExpectedVerdict], Before(_short_for("guardrail"))] = []
    retrieved: Texts = []
    goal_met: bool | None = None
    promptfoo: Annotated[Texts, After(_is_supported)] = []
    cites: bool | str = False
    max_tokens: Positive | None = None
    max_cost: Annotated[float, Limits(ge=0)] | None = None
    error: Annotated[Filled, After(_has_words)] | None = None
    judge: Annotated[list[Judge], Before(_short_for("rubric"))] = []
    guardrails: Annotated[list[str | dict[str, Any]], Before(_listed)] = []
    python: Texts = []
    stdout: _Words = []

    @property
    def judges(self) -> list[Judge]:
        asserted = map(Assertion.read, self.promptfoo)
        return [*self.judge, *(Judge(rubric=a.value) for a in asserted if a.kind == "llm-rubric")]


class Stub(Table):
    """What a tool answers in place of running, to the calls that have these arguments."""

    arguments: dict[str, Any] = {}
    result: Any = None
    error: str | None = None

    def check(self) -> None:
        if (self.result is None) == (self.error is None):
            raise ValueError("give either result or error.")


Stubs = dict[str, Annotated[list[Stub], Before(_short_for("result"))]]
Attachments = Annotated[list[str | dict[str, str]], Before(_listed)]


class TurnTable(Table):
    """`[[cases.turns]]`. Its `stubs` and `approve` go before those of its case."""

    input: Annotated[str, After(_is_a_message)]
    attachments: Attachments = []
    stubs: Stubs = {}
    approve: bool | None = None
    expect: Expect | None = None


class UserTable(Table):
    """A model that plays the user, until the goal is met or the turns are used up."""

    goal: Annotated[str, After(_is_a_goal)]
    max_turns: Annotated[int, Limits(strict=True, ge=1, le=MAX_SIMULATED_TURNS)] = 6
    model: str | None = None


class HistoryCall(Table):
    id: str
    name: str
    arguments: str


class HistoryMessage(Table):
    """An earlier message, with the keys that it has in a trace."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    question: str | None = None
    attachments: list[str | dict[str, str]] = []
    tool_calls: list[HistoryCall] = []
    call_id: str = ""
    name: str = ""
    failed: bool = False


class Shared(SettingsTable):
    """The keys that a suite may set for all its cases, and a case for itself."""

    description: str = ""
    assistant: str | None = None
    target: str | None = None
    model: str | None = None
    system: str | None = None
    prompt: str | None = None
    tools: bool = True
    memory: bool = True
    rag: bool = True
    tools_off: Texts = []
    variables: dict[str, Any] = {}
    set: dict[str, Any] = {}
    conversation: Filled | None = None
    history: str | list[HistoryMessage] = []
    context: dict[str, Any] = {}
    approve: bool | None = None
    stubs: Stubs = {}
    run_tools: bool | list[str] = False
    command: Annotated[list[str], Limits(filled=True), Before(_is_in_words)] | None = None
    ignore: Texts = []
    cwd: str | None = None
    stdin: str | None = None
    timeout: Annotated[float, Limits(gt=0)] | None = None
    judge_model: str | None = None
    expect: Expect | None = None

    def check(self) -> None:
        for one, other in EXCLUSIVE:
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise ValueError(f"give either {one} or {other}, not both.")


EXCLUSIVE = (("system", "prompt"), *combinations(("assistant", "target", "command"), 2))


class CaseTable(Shared):
    """`[[cases]]`. With `inputs`, it stands for one case for each row of that file."""

    name: Filled | None = None
    input: str | None = None
    attachments: Attachments = []
    turns: list[TurnTable] = []
    user: UserTable | None = None
    as_recorded: bool = False
    inputs: str | None = None
    columns: dict[str, str] = {}

    @property
    def is_conversation(self) -> bool:
        return bool(self.turns or self.user)

    @property
    def expects(self) -> list[Expect]:
        """Those of the whole, and of each turn."""
        return list(filter(None, (self.expect, *(turn.expect for turn in self.turns))))


class SuiteTable(Shared):
    """The whole file."""

    version: Positive = FORMAT_VERSION
    cases: list[CaseTable] = []


def merged(outer: Shared, inner: CaseTable) -> CaseTable:
    """Return `inner` with what it leaves out taken from `outer`. Expectations add up."""
    given = inner.given
    inherited = (CaseTable.DEFAULTS.keys() & outer.given) - given
    for pair in EXCLUSIVE:
        if given & set(pair):
            inherited -= set(pair)
    update = {key: getattr(outer, key) for key in inherited}
    for key in ("variables", "set", "context", "stubs"):
        if key in given and getattr(outer, key):
            update[key] = getattr(outer, key) | getattr(inner, key)
    if outer.expect and inner.expect:
        own = {key: getattr(inner.expect, key) for key in inner.expect.given}
        for key, value in own.items():
            if isinstance(value, list) and key != "equals":
                own[key] = getattr(outer.expect, key) + value
        update["expect"] = outer.expect.replace(**own)
    return inner.replace(**update) if update else inner
