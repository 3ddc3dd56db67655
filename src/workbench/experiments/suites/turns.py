"""Running the turns of a case, live or offline. A case with one input has one turn."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field

from workbench.core import gate
from workbench.core.concurrency import in_thread
from workbench.core.errors import ModelError, OutputError, ReplayError, UsageError
from workbench.core.events import Event
from workbench.core.invocation import Invocation
from workbench.core.messages import AiMessage, Message, UserMessage
from workbench.core.overrides import Overrides
from workbench.experiments.suites.case import Case, CaseTurn
from workbench.experiments.suites.checks import answer_of
from workbench.experiments.suites.format import UserTable
from workbench.experiments.suites.recordings import Recorded
from workbench.experiments.suites.results import TurnText
from workbench.experiments.suites.simulated_user import next_message, was_goal_met
from workbench.experiments.suites.tools_off import ToolsOffCheck
from workbench.project.loading.assistant import open_assistant
from workbench.project.project import Project
from workbench.rerun.answers import LiveAnswers, Reuse
from workbench.rerun.engine import Rerun, rerun
from workbench.rerun.policy import RerunPolicy
from workbench.services.plan_overrides import watching_plans
from workbench.traces.file import Trace
from workbench.traces.recording import Recording
from workbench.traces.scratch import ScratchMemory

_NOTHING = Trace(())


@dataclass
class Played:
    """The turns that ran to their end, and what kept the next one from doing so."""

    turns: list[Rerun] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    stop: BaseException | None = None
    """A ReplayError says that the recording, or the tool policy, had no answer."""
    broken_off: Rerun | None = None
    """The turn that `stop` ended, if it had begun."""
    user: Trace = _NOTHING
    """What the simulated user asked of its model."""
    goal_met: bool | None = None

    @property
    def invocations(self) -> list[Invocation]:
        return [turn.invocation for turn in self.turns]

    @property
    def begun(self) -> list[Rerun]:
        return [*self.turns, *filter(None, [self.broken_off])]

    @property
    def events(self) -> tuple[Event, ...]:
        """The assistant's turns come first, so that a recording numbers them as its case does."""
        return (*(event for turn in self.begun for event in turn.trace.events), *self.user.events)

    def exchanges(self, *, are_stored: bool) -> tuple[TurnText, ...]:
        turns = (turn.invocation for turn in self.begun)
        return tuple(
            TurnText(message, answer_of(turn), turn.id[:12] if are_stored else None)
            for message, turn in zip(self.messages, turns, strict=False)
        )


async def play(
    project: Project,
    case: Case,
    recorded: Recorded | None,
    overrides: Overrides,
    flags: RerunPolicy,
    *,
    offline: bool,
) -> Played:
    """Send each turn with the new answers before it. A failed expectation stops nothing."""
    played, memory = Played(), ScratchMemory(first_history=case.history)
    user = case.table.user and _User(project, case, case.table.user, recorded, flags, offline)
    tools_off = ToolsOffCheck(project, case.table)
    try:
        while turn := await user.next_turn(played) if user else _scripted(case, played):
            number = len(played.turns) + 1
            if offline and recorded and number > len(recorded.turns):
                raise ReplayError("The recording ends before this turn.")
            trace, roots = (recorded.trace, recorded.turns) if recorded else (_NOTHING, [])
            subject = case.subject(turn, number, trace, roots, offline=offline)
            played.messages.append(turn.message)
            with watching_plans(tools_off.watch):
                done = await rerun(
                    project,
                    subject,
                    overrides,
                    case.policy(flags, turn),
                    offline=offline,
                    memory=None if case.table.as_recorded else memory,
                )
            if stop := _stop_in(done, case, turn, offline):
                played.stop, played.broken_off = stop, done
                break
            played.turns.append(done)
        if not played.stop:
            turns = [turn.step for turn in played.invocations]
            await tools_off.refuse_unknown(turns, recorded.turns if recorded else ())
    except Exception as error:
        played.stop = error
    if isinstance(played.stop, asyncio.CancelledError):  # Ctrl+C at a tool's question
        raise played.stop
    if user:
        played.user = user.answers.rerun
    return played


def _scripted(case: Case, played: Played) -> CaseTurn | None:
    return case.turns[len(played.turns)] if len(played.turns) < len(case.turns) else None


def _stop_in(done: Rerun, case: Case, turn: CaseTurn, offline: bool) -> BaseException | None:
    """A model that is down, or a fault in a file, is no verdict on the case."""
    error = done.error
    if isinstance(error, asyncio.CancelledError) and not offline:
        return error
    if done.denied:  # the model was told of a refusal that no user of the assistant would meet
        return ReplayError(f"{done.denied[0]} was not allowed to run. Add a stub.")
    is_outage = isinstance(error, UsageError) or (isinstance(error, ModelError) and not offline)
    if isinstance(error, UsageError | ModelError) and is_outage and not case.expects(error, turn):
        return error if offline else done.left_recording or error
    return done.left_recording


class _User:
    """No flag changes its model, so that one user meets all sides of a comparison."""

    def __init__(
        self,
        project: Project,
        case: Case,
        table: UserTable,
        recorded: Recorded | None,
        flags: RerunPolicy,
        offline: bool,
    ) -> None:
        self._project, self._case, self._table = project, case, table
        self.answers = (
            Recording(recorded.trace, recorded.simulating, compare_models=True)
            if offline and recorded
            else LiveAnswers(_NOTHING, None, flags, Reuse(history=(), is_case=True))
        )

    async def next_turn(self, played: Played) -> CaseTurn | None:
        if self._case.turns and not played.turns:
            return self._case.turns[0]
        if played.turns and played.turns[-1].invocation.status != "ok":
            played.goal_met = False
            return None
        if (message := await self._ask(played)) is None:
            played.goal_met = was_goal_met(self.answers.rerun.tree.roots)
            return None
        return CaseTurn(message)

    async def _ask(self, played: Played) -> str | None:
        project, case = self._project, self._case
        said: list[Message] = list(case.history)
        for exchange in played.exchanges(are_stored=False):
            said += [UserMessage(exchange.input), AiMessage(exchange.answer or "")]
        if self._table.model:
            model = project.chat_model(self._table.model)
        else:  # a service's code is imported on a thread, where it may make sync calls
            model = await in_thread(lambda: open_assistant(project, case.overrides).model)
        try:
            with gate.answering_from(self.answers):
                return await next_message(model, case.name, self._table, said, len(played.turns))
        except ReplayError:
            raise ReplayError(
                "The simulated user has no recorded message for this goal, model and conversation."
            ) from None
        except (ModelError, OutputError) as error:
            raise ModelError(f"The simulated user failed. {error}", code=error.code) from None
