"""Which of a project's models may go on with a recorded turn. No other ever takes its place."""

from __future__ import annotations

from workbench.core.invocation import Invocation
from workbench.core.steps import ChatStep, HttpStep, InferenceStep, Step
from workbench.core.text import one_line
from workbench.models.protocols import ChatModel
from workbench.project.project import LOCAL_MODEL, Project

HOW_TO_NAME = (
    "Name the model to ask: --model NAME, or /model in a chat, or the rerun's Model field."
)


def recorded_assistant(turn: Step) -> str | None:
    name: str | None = Invocation(turn).input.assistant or Invocation(turn).overrides.assistant
    return name


def lost_model(project: Project, turn: Step) -> str | None:
    """Say why the project lacks the model, or the assistant, that a turn names."""
    if model := Invocation(turn).overrides.model:
        if model in project.model_names():
            return None
        lost = f"The recorded model {one_line(model)!r} is not under [models]"
    else:
        assistant = recorded_assistant(turn)
        if assistant is None or assistant in project.config.assistants:
            return None
        # The assistant of an empty config has the local model.
        is_local = Invocation(turn).chosen_model == LOCAL_MODEL
        if assistant == "default" and not project.config.assistants and is_local:
            return None
        lost = f"The recorded assistant {one_line(assistant)!r} is not under [assistants]"
    return f"{lost} in {project.config_name}. {HOW_TO_NAME}"


def resumed_model(project: Project, turn: Step) -> tuple[str | None, str | None]:
    """Return the model that a flag chose for a turn, or why the conversation cannot go on."""
    stored = Invocation(turn).overrides
    if lost := lost_model(project, turn):
        return None, lost
    if stored.model or not stored.prompt:
        return stored.model, None
    # `--prompt` holds for one run, but its file may have named the model.
    name = same_model(project, turn)
    usual = project.assistant(recorded_assistant(turn))[1].model or LOCAL_MODEL
    return (None if name == usual else name), (None if name else no_same_model(project, turn))


def same_model(project: Project, turn: Step, call: ChatStep | None = None) -> str | None:
    """Return the project's name for the model that answered a turn or a call, on the same server.

    Where the trace names no server, the name must not be that of models on several.
    """
    name, server = _answerer(turn, call)
    tables = [
        key
        for key, entry in project.config.models.items()
        if name in (entry.model, entry.model.partition(":")[2])
    ]
    if name == LOCAL_MODEL and LOCAL_MODEL not in project.config.models:
        tables.append(LOCAL_MODEL)
    models = {key: project.chat_model(key) for key in tables}
    found = {
        key: server_of(model)
        for key, model in models.items()
        if model.name == name and server in (None, server_of(model))
    }
    flagged = Invocation(turn).overrides.model
    if flagged in found:
        return str(flagged)
    return next(iter(found)) if len(set(found.values())) == 1 else None


def no_same_model(project: Project, turn: Step, call: ChatStep | None = None) -> str:
    name, server = _answerer(turn, call)
    where = f" at {one_line(server, 200)}" if server else ""
    if not name:
        return f"The trace does not say which model answered. {HOW_TO_NAME}"
    return (
        f"The recorded model {one_line(name)!r}{where} is not under [models] in "
        f"{project.config_name}, or not clearly one of them. {HOW_TO_NAME}"
    )


def _answerer(turn: Step, call: ChatStep | None) -> tuple[str | None, str | None]:
    last = Invocation(turn).chosen_model
    name, server = (call.input.model, server_called(call)) if call else (last, None)
    return name, recorded_server(turn) if server is None and name == last else server


def server_of(model: ChatModel) -> str:
    """Return a model's address. One that runs in this process has an empty one."""
    from workbench.models.wire.chat import ServerChatModel

    return _address(model.origin) if isinstance(model, ServerChatModel) else ""


def server_called(call: Step) -> str | None:
    """Return the address that a model call went to, as `server_of` does, if the trace has it."""
    for step in call.walk():
        if isinstance(step, InferenceStep):
            return ""
        if isinstance(step, HttpStep) and (origin := step.input.origin):
            return _address(origin)
    return None


def recorded_server(turn: Step) -> str | None:
    """A rerun that reused every answer called no server, and notes that of its original."""
    called = (server_called(call) for call in reversed(Invocation(turn).chat_calls))
    noted = Invocation(turn).input.server
    return next((s for s in called if s is not None), noted)


def _address(origin: str) -> str:
    url = origin.rpartition(" at ")[2].rstrip("/")
    return url.replace("://localhost:", "://127.0.0.1:")
