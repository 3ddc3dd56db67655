"""One question of `why`, from a trace and a symptom to a finding."""

from __future__ import annotations

import time
import zlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from workbench.core.chat import ChatRequest, ChatSettings
from workbench.core.concurrency import in_thread
from workbench.core.errors import ModelError, OutputError, UsageError
from workbench.core.events import Listener, Progressed
from workbench.core.invocation import Invocation
from workbench.core.steps import ChatStep
from workbench.core.text import one_line
from workbench.core.totals import Spent
from workbench.experiments.why.changes import SplitRequest, changes, setting_change
from workbench.experiments.why.explanations import Masks
from workbench.experiments.why.findings import Cause, Finding, Tally, Trial, found_words
from workbench.experiments.why.forecast import Forecast
from workbench.experiments.why.never_sent import losses, was_sent
from workbench.experiments.why.search import CauseSearch
from workbench.experiments.why.suspects import suspects_among
from workbench.experiments.why.symptoms import Symptom, answered_calls, call_showing, holds
from workbench.experiments.why.trials import Trials, TrialsFailedError
from workbench.project.part_locations import earlier_turns, file_line
from workbench.project.project import Project
from workbench.project.recorded_models import no_same_model, same_model, server_of
from workbench.rerun.calls import model_for
from workbench.traces.file import Trace
from workbench.view.cuts import with_cuts
from workbench.view.parts import Part, parts_of

DEFAULT_BUDGET = 100
_AT_ONCE = 4
_MOST_HOLDERS = 4


class Inquiry:
    """Making one reads files but asks no model. `finding` may be called at any time.

    If `forecast` is None, no model is needed and the finding is final.
    """

    def __init__(
        self,
        project: Project,
        trace: Trace,
        symptom: Symptom,
        *,
        step: str | None = None,
        since: Trace | None = None,
        model: str | None = None,
        judge_model: str | None = None,
        budget: int = DEFAULT_BUDGET,
        jobs: int | None = None,
    ) -> None:
        self.symptom, self.budget = symptom, budget
        self.call = call = call_showing(trace, symptom, step)
        self._project, self._model = project, model
        earlier = earlier_turns(project, trace, call.root) if call.parent is call.root else []
        self.parts = parts_of(call, earlier)
        self.forecast: Forecast | None = None
        self._trials = Trials(project, call, symptom)
        self._good = self._good_call(since) if since else None
        self._search: CauseSearch | None = None
        self._atoms: list[Part] = []
        self._asked: list[Trial] = []
        self._held: list[Part] = []
        self._model_change: tuple[Part, str] | None = None
        self._is_over = False
        self._defaults: list[str] = []
        self._lost: list[Cause] = []
        if symptom.kind == "lacks" and (
            not self._good or was_sent(self._good.request, symptom.text)
        ):
            lost = losses(project, call, earlier, symptom.text)
            self._lost = [replace(self._cause(part), kept_out=reason) for part, reason in lost]
        self.model_name = call.last_asked
        if self._lost:
            return
        asked = model_for(project, call, model)
        self.model_name = asked.name
        self._at_once = jobs or (_AT_ONCE if server_of(asked.model) else 1)
        if self._good and since:
            self.suspects = self._changes(since, self._good)
            defaults = (asked.settings or ChatSettings()).as_json()
            added = (part for part in self.suspects if part.kind == "setting" and not part.was)
            self._defaults = [part.name for part in added if part.name in defaults]
        else:
            self.suspects = suspects_among(self.parts, call, asked.settings or ChatSettings())
        if symptom.kind == "judge":
            self._trials.judge = model_for(project, call, judge_model or model)
        self.forecast = Forecast.of(call, asked, budget, self._good)

    @property
    def question(self) -> str:
        """As it follows "Why"."""
        return f"the answer at {one_line(self.call.address)} {self.symptom.words}"

    @property
    def trials(self) -> Sequence[Trial]:
        return self._trials.done

    @property
    def spent(self) -> Spent:
        return self._trials.spent

    async def run(
        self,
        listener: Listener = lambda event: None,
        ask_secret: Callable[[str], Awaitable[str]] | None = None,
    ) -> Finding:
        """Call this once the user has accepted the forecast. Cancel the calling task to stop it.

        `listener` hears only of progress. `ask_secret` is asked once for each lost credential.
        """
        if self.forecast is None:
            return self.finding()
        trials, label = self._trials, ""

        def report(*, is_over: bool = False) -> None:
            nonlocal label
            name = self._search.stage if self._search else "reproducing"
            stage = f"{name} (budget: {self.budget} calls)"
            if label and (is_over or stage != label):
                listener(Progressed("", time.time(), label, self.budget, self.budget))
            if not is_over:
                label, done = stage, min(trials.calls, self.budget - 1)
                listener(Progressed("", time.time(), label, done, self.budget))

        trials.on_trial, trials.ask_secret = report, ask_secret
        trials.listener = lambda event: listener(event) if isinstance(event, Progressed) else None
        try:
            report()
            await self._require_judged()
            with suppress(TrialsFailedError):
                await self._run_search(await self._without_holders())
            self._is_over = True
        finally:
            report(is_over=True)
        return await in_thread(self.finding)

    def _good_call(self, trace: Trace) -> ChatStep:
        """Of the good trace's last turn, take the call at the same place, or else its last."""
        calls = answered_calls(trace)
        calls = [call for call in calls if call.root is calls[-1].root]
        place = self.call.address.partition("/")[2]
        is_final = not (self.call.response and self.call.response.message.tool_calls)
        same = (c for c in calls if c.address.partition("/")[2] == place and not is_final)
        good = next(same, calls[-1])
        if good.response and self.symptom.shows_in(good.response.message):
            raise UsageError(f"The answer of the good trace also {self.symptom.words}.")
        return good

    def _changes(self, trace: Trace, good: ChatStep) -> list[Part]:
        project = self._project
        old = SplitRequest(good.request, parts_of(good, earlier_turns(project, trace, good.root)))
        found = changes(old, SplitRequest(self.call.request, self.parts))
        if self._model is None:
            turn = good.parent or good
            if (name := same_model(project, turn, good)) is None:
                raise UsageError(no_same_model(project, turn, good), code="no_model")
            if name != (own := same_model(project, self.call.parent or self.call, self.call)):
                names = good.input.model, self.call.input.model
                part = setting_change("model", *(names if len({*names}) > 1 else (name, own)))
                self._model_change = part, name
                found.append(part)
        if not found:
            raise UsageError(
                "The two requests have the same lines, sources, turns, tools, settings and model. "
                "Leave --since out."
            )
        return found

    async def _require_judged(self) -> None:
        response = self.call.response
        try:
            is_shown = not response or await self._trials.shows_in(response.message)
        except (ModelError, OutputError) as error:
            raise UsageError(f"The judge cannot be asked. {error}", code="no_trial") from None
        if not is_shown:
            raise UsageError(
                f"The trace does not show this: the judge denies that the answer "
                f"{self.symptom.words}. Let the rubric describe what is wrong with it.",
                code="no_symptom",
            )

    async def _without_holders(self) -> list[Part]:
        """Leaving out the part that gives a lacking text would only make it lack for sure.

        But "Never say X" holds the text too. So what stays is what gives it, when sent alone.
        """
        words, suspects = self.symptom.text, self.suspects
        if self.symptom.kind != "lacks" or self._good:
            return suspects
        split = [
            one
            for part in suspects
            for one in (part.pieces if any(holds(p.text, words) for p in part.pieces) else [part])
        ]
        self._held = [part for part in split if holds(part.text, words)]
        tries = [[], *([part] for part in self._held[:_MOST_HOLDERS])] if self._held else []
        for kept in tries[: self.budget // 5]:
            (trial,) = await self._trials.ask([self._without(p for p in split if p not in kept)])
            if trial.seen is False:
                self._held = kept
                break
        return [part for part in split if part not in self._held] if self._held else suspects

    async def _run_search(self, suspects: Sequence[Part]) -> None:
        pieces = [(owner, piece) for owner, part in enumerate(suspects) for piece in part.pieces]
        self._atoms = atoms = [*suspects, *(piece for _, piece in pieces)]
        self._search = search = CauseSearch(
            [*range(len(suspects)), *(owner for owner, _ in pieces)],
            budget=(self.budget - self._trials.calls) // (2 if self._trials.judge else 1),
            at_once=self._at_once,
            weights=[self.symptom.prior(part) for part in atoms],
            seed=zlib.crc32(self.call.id.encode(errors="replace")),
        )
        steps = search.run()

        def advance(seen: list[bool | None]) -> list[Masks] | None:
            with suppress(StopIteration):
                return steps.send(seen)
            return None

        masks = next(steps, None)
        while masks:
            requests = [
                self._without(part for part, kept in zip(atoms, mask, strict=True) if not kept)
                for mask in masks
            ]
            answered: list[Trial] = []
            for start in range(0, len(requests), self._at_once):
                answered += await self._trials.ask(requests[start : start + self._at_once])
            self._asked += answered
            masks = await in_thread(advance, [trial.seen for trial in answered])

    def _without(self, parts: Iterable[Part]) -> tuple[ChatRequest, str | None]:
        gone, change = list(parts), self._model_change
        model = change[1] if change and change[0] in gone else self._model
        return with_cuts(self.call.request, (cut for part in gone for cut in part.cuts)), model

    def _cause(self, part: Part) -> Cause:
        file = file_line(self._project, self.call, part) if part.text else None
        if file and part.kind != "tool":
            part = replace(part, location=file.shown(self._project.root))
        return Cause(part, file)

    def finding(self) -> Finding:
        trials, search = self._trials, self._search
        base = Finding(
            verdict="inconclusive",
            symptom=self.symptom,
            summary=self._why_inconclusive(),
            model=self.model_name,
            model_calls=trials.calls,
            spent=trials.spent,
            trials=tuple(trials.done),
            remarks=tuple(self._remarks()),
        )
        if self._lost:
            summary = "The text was never sent to the model. This is where it is."
            return replace(base, verdict="never_sent", summary=summary, causes=tuple(self._lost))
        if search is None or (outcome := search.outcome).verdict == "inconclusive":
            return base
        shown, hidden = (
            Tally(tuple(self._asked[trial] for trial in side))
            for side in (outcome.shown, outcome.hidden)
        )
        base = replace(base, verdict=outcome.verdict, with_causes=shown, without_causes=hidden)
        if rule := outcome.rule:
            causes = tuple(self._cause(self._atoms[part]) for part in rule.parts)
            summary = found_words(rule.joins, "change" if self._good else "part")
            return replace(base, summary=summary, causes=causes, joins=rule.joins)
        if outcome.verdict == "not_reproduced":
            return replace(base, summary=f"The same request did not show it in {shown.of} tries.")
        if self._good:
            summary = "It also shows with every change undone. Leave --since out to search it all."
            return replace(base, verdict="inconclusive", summary=summary)
        held = " and the part that holds the text" if self._held else ""
        return replace(
            base, summary=f"It shows with only the question{held}: it is the model's own."
        )

    def _why_inconclusive(self) -> str:
        search, trials = self._search, self._trials
        if not self._is_over:
            return "It was stopped before a cause was confirmed."
        if trials.done and all(trial.seen is None for trial in trials.done[-3:]):
            return "The model stopped answering before a cause was confirmed."
        if search and search.seems_causeless and len(search.seen) >= 30:
            return "It comes and goes with unrelated changes, so no part can be blamed."
        return f"No cause was confirmed within {self.budget} calls. A larger --budget may find one."

    def _remarks(self) -> Iterable[str]:
        search, failures = self._search, self._trials.failures
        if failures:
            yield f"{len(failures)} of the trials failed. The last: {one_line(failures[-1], 300)}"
        if self.call.input.reconstructed and not self._lost:
            yield "The request was pieced together from a log, and may lack some of what was sent."
        for name in self._defaults:
            yield f"The good trace has no {name}. The model's table sets it, so it was not undone."
        if search is None:
            return
        if search.outcome.verdict == "inconclusive" and search.tally(search.alone)[0]:
            yield f"It also showed with every {'change undone' if self._good else 'part left out'}."
        if search.outcome.verdict == "model" and not self._good:
            turn, sent = Invocation(self.call.parent or self.call), self.call.request
            if turn.chat_calls and turn.chat_calls[0] is not self.call:
                yield "The turn's tool calls stayed in every trial. --calls asks for their cause."
            if sent.verbatim and sent.verbatim.held and sent.verbatim.held.root:
                yield "The provider holds earlier messages that the trace lacks. They all stayed."
