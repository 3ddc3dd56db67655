"""The agents of a recorded program, as far as their prompts and tools tell them apart."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile

from workbench.core.chat import ChatRequest
from workbench.core.errors import UsageError, suggest
from workbench.core.invocation import Invocation
from workbench.core.steps import ChatStep, Step
from workbench.core.text import caseless, one_line
from workbench.view.lines import Line

_SHARED_PREFACE = re.compile(r"\A# System context\n.*\n+")  # that of the OpenAI Agents SDK
_END_OF_OPENING = re.compile(r"\n\s*\n|\n[<#]|:\s*\n|\b(?i:context|documents|sources):")
_ROLE = re.compile(
    r"(?im)(?:^|[.!] +)(?:your name is|you are called|you are|you're|act as) (?:an? |the )?"
    r"([^\W\d][\w' -]*)"
)
_END_OF_ROLE = re.compile(
    r" (?:who|that|which|for|of|in|at|with|on|to|and|working|helping) .*", re.I
)
_HANDOFF = re.compile(r"(?:transfer|handoff|hand_off)_to_(\w+)")
_NAME_WORDS = 4


@dataclass(eq=False)
class ProgramAgent:
    name: str
    tools: frozenset[str]
    calls: list[ChatStep] = field(default_factory=list)


class ProgramAgents:
    """Calls are one agent's if their system prompts begin alike, and they share a tool.

    Other turns than a recorded program's are passed over, since their steps name their agents.
    With `of_any_turn` they count too, as the reruns of a program's turns must.
    """

    def __init__(self, turns: Sequence[Step], *, of_any_turn: bool = False) -> None:
        self.each: list[ProgramAgent] = []
        self._of: dict[Step, ProgramAgent] = {}
        self._by_opening: dict[str, list[ProgramAgent]] = defaultdict(list)
        self._calls = {
            turn: Invocation(turn).chat_calls for turn in turns if of_any_turn or is_recorded(turn)
        }
        for calls in self._calls.values():
            for before, call in zip([None, *calls], calls, strict=False):
                agent = self._of[call] = self._agent_for(call, before)
                agent.calls.append(call)
        self._name_apart()
        self._beside = _parallel(self._calls)

    def named(self, name: str) -> ProgramAgent:
        names = [agent.name for agent in self.each]
        if not names:
            raise UsageError("--agent is for a recorded program's calls, and this trace has none.")
        for agent in self.each:
            if caseless(agent.name) == caseless(name.strip()):
                return agent
        raise UsageError(f"The trace has no agent named {name!r}. {suggest(name, names)}")

    def heading(self, turn: Step) -> Line:
        """Whose turn it is, if the program has several agents, and what ran beside it."""
        names: list[str] = []
        for call in self._calls.get(turn, ()) if len(self.each) > 1 else ():
            names += [] if names[-1:] == [self._of[call].name] else [self._of[call].name]
        named = [(" → ".join(names), "bold")] if names else []
        if not (group := self._beside.get(turn)):
            return [("▸ ", "blue"), *named] if named else []
        place = group.index(turn)
        fork = "┌" if place == 0 else "└" if place == len(group) - 1 else "├"
        said = f"{'  ' * bool(named)}parallel, {place + 1} of {len(group)}"
        return [(f"{fork}═ ", "blue"), *named, (said, "dim")]

    def at(self, step: Step) -> ProgramAgent | None:
        """Whose step it is, if there are several: the latest call's by then, or the first one's."""
        if len(self.each) < 2 or not (calls := self._calls.get(step.root)):
            return None
        call = calls[0]
        for passed in step.root.walk() if step.parent else ():
            call = passed if isinstance(passed, ChatStep) and passed in self._of else call
            if passed is step:
                break
        return self._of[call]

    def name_of(self, step: Step) -> str | None:
        return self._of[step].name if step in self._of and len(self.each) > 1 else None

    def listing(self) -> Iterator[Line]:
        """A line for each of several agents, with its turns and its tools."""
        for agent in self.each if len(self.each) > 1 else ():
            turns = one_line(", ".join(dict.fromkeys(c.root.address for c in agent.calls)), 60)
            tools = one_line(", ".join(sorted(agent.tools)), 80)
            details = f"  {turns}{tools and f' · {tools}'}"
            yield [("agent  ", "bold blue"), (agent.name, "bold"), (details, "dim")]

    def _agent_for(self, call: ChatStep, before: ChatStep | None) -> ProgramAgent:
        prompt = instructions_of(call.request)
        tools = frozenset(tool.name for tool in call.request.tools)
        alike = self._by_opening[_opening(prompt)]
        handed = _handed_to(before)
        if before and not handed and self._of[before] in alike:
            alike = [self._of[before]]  # a program may offer other tools as a turn goes on
        else:
            alike = [one for one in alike if one.tools & tools or not (one.tools or tools)]
            alike = [one for one in alike if not (handed and before and one is self._of[before])]
        if alike:
            alike[0].tools |= tools
            alike[0].name = handed or alike[0].name
            return alike[0]
        agent = ProgramAgent(handed or _name_in(prompt) or min(tools, default="agent"), tools)
        self._by_opening[_opening(prompt)].append(agent)
        self.each.append(agent)
        return agent

    def _name_apart(self) -> None:
        """Spans give each agent's turns its own name, which is better than any guess."""
        own = {agent: {call.root.name for call in agent.calls} for agent in self.each}
        shared = Counter(name for names in own.values() for name in names)
        seen: Counter[str] = Counter()
        for agent, (first, *others) in own.items():
            name = one_line(agent.name if others or shared[first] > 1 else first, 40)
            seen[caseless(name)] += 1
            agent.name = name if seen[caseless(name)] == 1 else f"{name} #{seen[caseless(name)]}"


def is_recorded(turn: Step) -> bool:
    return Invocation(turn).input.recorded_by is not None


def instructions_of(request: ChatRequest) -> str:
    leading = takewhile(lambda message: message.role == "system", request.messages)
    return "\n\n".join(message.text for message in leading)


@lru_cache(maxsize=1024)
def _opening(prompt: str) -> str:
    """The first paragraph, less any date or time. Retrieved text and the like come after it."""
    first = _END_OF_OPENING.split(_SHARED_PREFACE.sub("", prompt).strip(), maxsplit=1)[0]
    return re.sub(r"\d+([-:/.T ]\d+){2,}|\d\d?:\d\d|\d{6,}", "", first)


def _name_in(prompt: str) -> str:
    text = _SHARED_PREFACE.sub("", prompt)[:500]
    if role := _ROLE.search(text):
        return " ".join(_END_OF_ROLE.sub("", role[1]).split()[:_NAME_WORDS])
    return " ".join(re.findall(r"[^\W\d_][\w'-]*", re.split(r"[.!?\n]", text)[0])[:_NAME_WORDS])


def _handed_to(call: ChatStep | None) -> str:
    asked = call.response.message.tool_calls if call and call.response else ()
    return next((found[1] for one in asked if (found := _HANDOFF.fullmatch(one.name))), "")


def _parallel(calls: dict[Step, list[ChatStep]]) -> dict[Step, list[Step]]:
    """Group the turns whose model calls overlap. One that a tool of another runs does not."""
    timed = [(call, turn) for turn, own in calls.items() for call in own]
    groups: dict[Step, list[Step]] = {}
    until, latest = 0.0, None
    for call, turn in sorted(timed, key=lambda pair: pair[0].start.time):
        if latest and call.start.time < until and turn not in groups.get(latest, [latest]):
            group = groups.setdefault(latest, [latest])
            for joining in groups.get(turn, [turn]):
                group.append(joining)
                groups[joining] = group
        if (end := call.end.time if call.end else float("inf")) > until:
            until, latest = end, turn
    order = {turn: place for place, turn in enumerate(calls)}
    for group in {id(group): group for group in groups.values()}.values():
        group.sort(key=order.__getitem__)
    return groups
