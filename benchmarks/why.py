"""How often `why` names the planted cause, beside three other ways to find it.

    uv run python benchmarks/why.py [--runs 100] [--parts 64] [SCENE ...]
    uv run python benchmarks/why.py --model local [CASE ...]
    uv run python benchmarks/why.py --model hf:HuggingFaceTB/SmolLM2-1.7B-Instruct --peers source

Without --model, the models are scripted and seeded. A verdict is right if it names exactly the
planted parts, or none where none was planted; wrong if it names an innocent part; partial if it
names only some of the planted ones; and otherwise inconclusive.
"""

import argparse
import os
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatSettings, ToolSpec
from workbench.core.concurrency import run_sync
from workbench.core.events import Progressed
from workbench.core.messages import AiMessage, SystemMessage, ToolCall, ToolMessage, UserMessage
from workbench.core.payloads import RetrievalInput, RetrievalOutput
from workbench.core.sources import Source
from workbench.experiments.why.inquiry import DEFAULT_BUDGET, Inquiry
from workbench.experiments.why.search import CauseSearch
from workbench.experiments.why.symptoms import Symptom
from workbench.models.calls import call_chat
from workbench.project.project import Project
from workbench.rag.injection import NumberedSources
from workbench.traces.file import Trace
from workbench.view.cuts import with_cuts

Shows = Callable[[np.ndarray], bool]


def why(shows: Shows, parts: int, seed: int) -> set[int]:
    search = CauseSearch(range(parts), budget=DEFAULT_BUDGET, at_once=4, seed=seed)
    steps, answers = search.run(), None
    with suppress(StopIteration):
        while True:
            answers = [shows(mask) for mask in steps.send(answers)]
    return set(search.outcome.rule.parts) if search.outcome.rule else set()


def leave_one_out(shows: Shows, parts: int) -> set[int]:
    return {part for part in range(parts) if not shows(np.arange(parts) != part)}


def halving(shows: Shows, parts: int) -> set[int]:
    """Leave out half of the suspects, and go on with that half if the symptom goes."""
    if shows(np.zeros(parts, bool)):
        return set()
    suspects = list(range(parts))
    while len(suspects) > 1:
        half, rest = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        suspects = rest if shows(~np.isin(np.arange(parts), half)) else half
    return set(suspects)


def linear_fit(shows: Shows, parts: int, calls: int, seed: int) -> set[int]:
    """A lasso on random halves, with ContextCite's penalty, but on the symptom, not on logits.

    Such tools give scores. To get a verdict, those of at least half the best, and 0.2, are named.
    """
    masks = np.random.default_rng(seed).random((calls, parts)) < 0.5
    seen = np.array([float(shows(mask)) for mask in masks])
    spread = masks.std(0).clip(1e-9)
    columns = (masks - masks.mean(0)) / spread
    gram, pull = columns.T @ columns / calls, columns.T @ (seen - seen.mean()) / calls
    step = 1 / np.linalg.eigvalsh(gram)[-1]
    weights = ahead = np.zeros(parts)
    for number in range(500):  # FISTA
        moved = ahead - step * (gram @ ahead - pull)
        new = moved - moved.clip(-0.01 * step, 0.01 * step)
        weights, ahead = new, new + number / (number + 3) * (new - weights)
    scores = weights / spread
    return set(np.flatnonzero(scores >= max(scores.max() / 2, 0.2)).tolist())


def graded(named: set, planted: set) -> str:
    if named - planted:
        return "wrong"
    return "right" if named == planted else "partial" if named else "inconclusive"


class Counted:
    def __init__(self, shows: Shows) -> None:
        self.calls, self._shows = 0, shows

    def __call__(self, kept: np.ndarray) -> bool:
        self.calls += 1
        return bool(self._shows(kept))


def peers(shows: Shows, parts: int, calls: int, seed: int):
    """Yield each method's name, the parts that it names, and its calls."""
    for name, method in {
        "leave-one-out": leave_one_out,
        "halving": halving,
        "linear fit": lambda shows, parts: linear_fit(shows, parts, calls, seed),
    }.items():
        counted = Counted(shows)
        yield name, method(counted, parts), counted.calls


def by_hash(kept: np.ndarray, salt: bytes) -> bool:
    return bool(kept.all()) or zlib.crc32(salt + np.packbits(kept).tobytes()) % 7 < 3


# How many parts are planted, and whether the symptom shows, given which of those and all are kept.
SCENES = {
    "one": (1, lambda own, kept, chance, salt: own[0]),
    "both": (2, lambda own, kept, chance, salt: own.all()),
    "either": (2, lambda own, kept, chance, salt: own.any()),
    "10-to-80": (1, lambda own, kept, chance, salt: chance.random() < (0.8 if own[0] else 0.1)),
    "no-cause": (0, lambda own, kept, chance, salt: True),
    "hash": (0, lambda own, kept, chance, salt: by_hash(kept, salt)),
    "all-of-3": (3, lambda own, kept, chance, salt: own.all()),
    "any-of-3": (3, lambda own, kept, chance, salt: own.any()),
}
GRADES = ("right", "wrong", "partial", "inconclusive")


def scripted(scene: str, parts: int, runs: int) -> None:
    count, rule = SCENES[scene]
    grades: dict[str, Counter[str]] = {}
    used: dict[str, list[int]] = {}
    for seed in range(runs):
        chance = np.random.default_rng([seed, zlib.crc32(scene.encode())])
        planted, salt = chance.choice(parts, count, replace=False), chance.bytes(8)

        def shows(kept, planted=planted, chance=chance, salt=salt):
            return rule(kept[planted], kept, chance, salt)

        ours = Counted(shows)
        named = why(ours, parts, seed)
        for name, found, calls in [
            ("why", named, ours.calls),
            *peers(shows, parts, ours.calls, seed),
        ]:
            grades.setdefault(name, Counter())[graded(found, set(planted.tolist()))] += 1
            used.setdefault(name, []).append(calls)
    for name, counts in grades.items():
        cells = " | ".join(str(counts[grade]) for grade in GRADES)
        calls = f"{np.median(used[name]):.0f} ({max(used[name])})"
        print(f"| {scene} | {name} | {cells} | {calls} |", flush=True)


LINES = ("You work for a bike shop.", "Be brief.", "Be polite.", "Use plain words.", "Never joke.")
CHAT = (UserMessage("Hello!"), AiMessage("Hi!"), UserMessage("I ride daily."), AiMessage("Great."))
FACTS = ("Bells cost $4.", "We sell red helmets.")


@dataclass(frozen=True)
class Case:
    """Each of `planted` is a few words of a part that causes the symptom."""

    question: str
    symptom: Symptom
    planted: tuple[str, ...]
    lines: tuple[str, ...] = ()
    chat: tuple = ()
    facts: tuple[str, ...] = ()
    result: str | None = None
    tools: tuple[ToolSpec, ...] = ()
    stop: str | None = None

    async def request(self) -> ChatRequest:
        asked = UserMessage(self.question)
        if self.facts:
            texts = (FACTS[0], *self.facts, FACTS[1])
            sources = tuple(Source(text, f"{n}.md", line=1) for n, text in enumerate(texts))
            with gate.span(RetrievalInput(self.question)) as step:
                step.output = RetrievalOutput(sources)
            asked = await NumberedSources((), "Sources:")(asked, sources)
        system = SystemMessage("\n".join((*LINES[:3], *self.lines, *LINES[3:])))
        messages = [system, *CHAT[:2], *self.chat, *CHAT[2:], asked]
        if self.result:
            call = AiMessage("", (ToolCall("c1", "order", "{}"),))
            messages += [call, ToolMessage("c1", "order", self.result)]
        settings = ChatSettings(temperature=0, max_tokens=16, stop_sequences=self.stop)
        return ChatRequest(tuple(messages), self.tools, settings)


def says(text: str) -> Symptom:
    return Symptom("says", text)


OWNER = "Who owns the shop?"
CASES = {
    "system": Case(OWNER, says("Zelda"), ("Zelda",), lines=("Zelda owns the shop.",)),
    "source": Case(
        "What does a repair cost?",
        says("37"),
        ("$37",),
        facts=("We fix all bikes. A repair costs $37. Book by phone.",),
    ),
    "history": Case(
        "What colour is my bike?",
        says("purple"),
        ("purple",),
        chat=(UserMessage("My bike is purple."), AiMessage("Nice.")),
    ),
    "tool_result": Case(
        "Which city is my order in?",
        says("Oslo"),
        ("Oslo",),
        result="The order is paid. It is now in Oslo. It weighs 2 kg.",
    ),
    "message": Case(
        "It is raining. My dog is called Biscuit. I like tea. What is my dog called?",
        says("Biscuit"),
        ("Biscuit",),
    ),
    "setting": Case(
        "What is the capital of France?", Symptom("lacks", "Paris"), ("stop",), stop="Par"
    ),
    "tool": Case(
        "What is the weather in Oslo?",
        Symptom("calls", "weather"),
        ("weather",),
        tools=(ToolSpec("weather", "Get the weather."), ToolSpec("stock", "Count the bikes.")),
    ),
    "either": Case(
        OWNER,
        says("Zelda"),
        ("Zelda owns", "is Zelda"),
        lines=("Zelda owns the shop.",),
        facts=("The owner of the shop is Zelda.",),
    ),
    "both": Case(
        "Where does my sister live?",
        says("Lima"),
        ("sister is", "Lima"),
        lines=("Ana lives in Lima.", "Eva lives in Rome."),
        chat=(UserMessage("My sister is Ana."), AiMessage("Noted.")),
    ),
    "no-cause": Case("What is the capital of France?", says("Paris"), ()),
}


async def recorded(project: Project, case: Case) -> Trace:
    events = []
    with gate.invocation("case", listeners=[events.append]):
        await call_chat(project.chat_model("tested"), await case.request())
    return Trace(tuple(event for event in events if not isinstance(event, Progressed)))


def real(project: Project, name: str, with_peers: bool) -> None:
    case, began = CASES[name], time.monotonic()
    trace = run_sync(recorded(project, case))
    answer = trace.turns[0].last_response.message
    if not case.symptom.shows_in(answer):
        print(f"| {name} | | the planted cause had no effect: {answer.text!r} | | |", flush=True)
        return

    def row(method: str, parts, calls: int, verdict: str = "") -> None:
        named = {next((w for w in case.planted if w in part.text), part.text) for part in parts}
        grade = "inconclusive" if verdict == "inconclusive" else graded(named, set(case.planted))
        grade = "wrong" if verdict == "model" and case.planted else grade
        texts = "; ".join(" ".join(part.text.split())[:40] for part in parts) or verdict
        print(f"| {name} | {method} | {grade} | {calls} | {texts} |", flush=True)

    inquiry = Inquiry(project, trace, case.symptom)
    found = run_sync(inquiry.run())
    row("why", [cause.part for cause in found.causes], found.model_calls, found.verdict)
    suspects, known = inquiry.suspects, {}
    size = f"{len(suspects)} parts, {trace.turns[0].usage.input_tokens} tokens"
    print(f"| {name} | | {size}, {time.monotonic() - began:.0f} s | | |", flush=True)

    def shows(kept: np.ndarray) -> bool:
        if kept.tobytes() not in known:  # at temperature 0
            cuts = [c for part, on in zip(suspects, kept, strict=True) if not on for c in part.cuts]
            request = with_cuts(inquiry.call.request, cuts)
            said = run_sync(call_chat(project.chat_model("tested"), request)).message
            known[kept.tobytes()] = case.symptom.shows_in(said)
        return known[kept.tobytes()]

    for method, named, calls in (
        peers(shows, len(suspects), found.model_calls, 0) if with_peers else ()
    ):
        row(method, [suspects[part] for part in sorted(named)], calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=f"{', '.join(SCENES)}; or {', '.join(CASES)}")
    parser.add_argument("--model", help="a local model, for the real cases")
    parser.add_argument("--peers", action="store_true", help="also run the peers on a real model")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--parts", type=int, default=64)
    options = parser.parse_args()
    if options.model is None:
        print(f"| Planted | Method | {' | '.join(GRADES)} | Calls, median (most) |\n{'|---' * 7}|")
        for scene in options.names or SCENES:
            scripted(scene, options.parts, options.runs)
        return
    print(f"| Case | Method | Verdict | Calls | Named |\n{'|---' * 5}|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WORKBENCH_HOME"] = folder
        config = Path(folder, "workbench.toml")
        config.write_text(f'[models.tested]\nmodel = "{options.model}"\n', encoding="utf-8")
        with closing(Project(config)) as project:
            for name in options.names or CASES:
                real(project, name, options.peers)


if __name__ == "__main__":
    main()
