"""Recall and MRR of an assistant's retrieval, for each of some settings."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from workbench.core import gate
from workbench.core.concurrency import in_thread
from workbench.core.events import Event
from workbench.core.jsondata import JsonObject
from workbench.core.payloads import StepOutput
from workbench.experiments.intervals import wilson_interval
from workbench.experiments.retrieval.indexes import embed_missing, trial_index
from workbench.experiments.retrieval.misses import Miss, explain_miss
from workbench.experiments.retrieval.questions import LabelledQuestion, document_name
from workbench.project.config.retrieval import RetrievalConfig
from workbench.project.loading.retrieval import build_retrieval
from workbench.project.project import Project
from workbench.rag.augmentor import searched
from workbench.rag.explanation import Explanation

_LABEL = "Searching"


@dataclass(frozen=True)
class RetrievalTrial:
    """A config to score. `settings` are the keys that were given, and `model` the assistant's."""

    settings: JsonObject
    config: RetrievalConfig
    model: str | None = None


@dataclass(frozen=True)
class RetrievalScore:
    """`places` has, for each question, the place of its first right source, if it got one."""

    trial: RetrievalTrial
    places: tuple[int | None, ...]
    misses: tuple[Miss, ...]
    passages: int
    embedded: int
    characters: int
    """The mean length of all the sources of one question."""
    warnings: tuple[str, ...]

    @property
    def recall(self) -> float:
        return sum(place is not None for place in self.places) / len(self.places)

    @property
    def mrr(self) -> float:
        return sum(1 / place for place in self.places if place) / len(self.places)

    def interval(self, figure: float) -> tuple[float, float]:
        """Values between 0 and 1 vary no more than a coin does, so for MRR it errs on the wide."""
        return wilson_interval(figure, len(self.places))

    def against(self, other: RetrievalScore) -> tuple[int, int]:
        """Return how many questions only this one answers, and how many only `other` does."""
        pairs = list(zip(self.places, other.places, strict=True))
        return sum(bool(a and not b) for a, b in pairs), sum(bool(b and not a) for a, b in pairs)

    def as_json(self) -> JsonObject:
        return {
            "settings": self.trial.settings,
            "recall": self.recall,
            "mrr": self.mrr,
            "questions": len(self.places),
            "misses": [miss.as_json() for miss in self.misses],
            "recall_interval": [round(end, 4) for end in self.interval(self.recall)],
            "mrr_interval": [round(end, 4) for end in self.interval(self.mrr)],
            "top_k": self.trial.config.top_k,
            "places": list(self.places),
            "passages": self.passages,
            "embedded": self.embedded,
            "characters": self.characters,
            "warnings": list(self.warnings),
        }


async def score_retrieval(
    project: Project,
    own: RetrievalConfig,
    trials: Sequence[RetrievalTrial],
    questions: Sequence[LabelledQuestion],
) -> list[RetrievalScore]:
    """Search for each question as a turn would. `own` is the config of the project's index."""
    # A wrong label or model in the last trial must not wait for the embedding of the first.
    named = [await in_thread(_checked, project, trial, questions) for trial in trials]
    calls = _SharedCalls()
    scores: list[RetrievalScore] = []
    total = len(trials) * len(questions)
    try:
        for trial, asked in zip(trials, named, strict=True):
            done = len(scores) * len(questions)
            scores.append(await _score(project, own, trial, asked, calls, (done, total)))
    finally:
        gate.report_progress(_LABEL, total, total, "questions")
    return scores


def _checked(
    project: Project, trial: RetrievalTrial, questions: Sequence[LabelledQuestion]
) -> list[LabelledQuestion]:
    """Return the questions with each file under the name that it has in this trial's sources."""
    with closing(trial_index(project, trial.config)) as index:
        build_retrieval(project, trial.config, trial.model, index)
        listing = index.corpus.scan()
    names = {*listing.files, *listing.skipped}
    return [
        LabelledQuestion(
            question.text,
            tuple(
                replace(label, source=document_name(label, names, project.root))
                for label in question.labels
            ),
        )
        for question in questions
    ]


async def _score(
    project: Project,
    own: RetrievalConfig,
    trial: RetrievalTrial,
    questions: Sequence[LabelledQuestion],
    calls: _SharedCalls,
    progress: tuple[int, int],
) -> RetrievalScore:
    config = trial.config
    places: list[int | None] = []
    misses, characters = [], 0
    warnings: dict[str, None] = {}
    with closing(trial_index(project, config)) as index:
        embedded = await embed_missing(project, own, config, index)
        augmentor = build_retrieval(project, config, trial.model, index)
        assert augmentor is not None
        chat = config.query_model or trial.model
        calls.models = {"embedding": config.embedder, "scoring": config.reranker, "chat": chat}
        for done, question in enumerate(questions, progress[0]):
            gate.report_progress(_LABEL, done, progress[1], "questions")
            with gate.answering_from(calls):
                found = Explanation.of(await searched(augmentor, question.text))
                right = (n for n, s in enumerate(found.sources, 1) if question.is_answered_by(s))
                places.append(next(right, None))
                if places[-1] is None:
                    misses.append(await explain_miss(question, found, index, config))
            characters += sum(len(source.text) for source in found.sources)
            warnings |= dict.fromkeys(found.all_warnings())
        passages = index.corpus.contents().passages
    mean = round(characters / len(questions))
    return RetrievalScore(
        trial, tuple(places), tuple(misses), passages, embedded, mean, tuple(warnings)
    )


class _SharedCalls:
    """Behind the gate, it answers a model call that an earlier trial has made.

    So nothing is paid for twice, and trials differ by their settings, not by a model's chance.
    """

    offline = False

    def __init__(self) -> None:
        self.models: dict[str, str | None] = {}
        """The config's name of the model for each kind of step."""
        self._made: dict[tuple[str | None, str], gate.OpenStep] = {}

    def observe(self, event: Event) -> None:
        pass

    async def answer(self, step: gate.OpenStep) -> StepOutput | None:
        if step.input.kind not in self.models:
            return None
        first = self._made.setdefault((self.models[step.input.kind], repr(step.input)), step)
        step.reused = first.ended
        return first.output if first.ended else None
