"""Where a text is that a request did not hold, and what kept it out. No model is asked."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from workbench.core.chat import ChatRequest
from workbench.core.errors import UsageError, WorkbenchError
from workbench.core.invocation import Invocation
from workbench.core.messages import Message, ToolMessage, UserMessage, attachments_of
from workbench.core.notes import ResultNote, TrimmedNote
from workbench.core.sources import Source
from workbench.core.steps import ChatStep, MemoryStep, RetrievalStep, Step, ToolStep
from workbench.core.text import one_line
from workbench.experiments.why.symptoms import holds
from workbench.memory.summary import QUESTION
from workbench.project.config.retrieval import RetrievalConfig
from workbench.project.overrides import assistant_table, recorded_overrides
from workbench.project.project import Project
from workbench.protocols.dialect import attached_text
from workbench.rag.documents.chunking import chunk_document
from workbench.rag.documents.folders import Folders
from workbench.rag.documents.readers import read_document
from workbench.rag.explanation import Candidate, Explanation
from workbench.storage.files import read_bytes
from workbench.view.parts import Part, spoken
from workbench.view.sentences import sentences

Loss: TypeAlias = tuple[Part, str]
"""The text where it is, and a sentence on why it was not sent."""
_MOST = 5


def was_sent(request: ChatRequest, words: str) -> bool:
    files = (item for m in request.messages for item in attachments_of(m))
    texts = [
        *map(spoken, request.messages),
        *(attached_text(item) or "" for item in files),
        *(f"{tool.description} {tool.parameters}" for tool in request.tools),
    ]
    return any(holds(text, words) for text in texts)


def losses(project: Project, call: ChatStep, earlier: Sequence[Step], words: str) -> list[Loss]:
    held = call.request.verbatim and call.request.verbatim.held
    if was_sent(call.request, words) or (held and held.root):  # the server may have more of it
        return []
    turn = Invocation(call.parent or call)
    in_files = list(_in_documents(project, turn, words))
    read = {part.name for part, _ in in_files}
    return [
        *_cut_results(turn, call, f"turn{len(earlier) + 1}", words),
        *_forgotten(turn, call, earlier, words),
        *in_files,
        *(loss for loss in _passed_over(turn, words) if loss[0].name not in read),
    ][:_MOST]


def _sentence(text: str, words: str) -> tuple[str, int]:
    """Return the fewest sentences that hold the words, and how many lines come before them."""
    ranges = sentences(text)
    for length in range(1, 6):
        for (start, _), (_, end) in zip(ranges, ranges[length - 1 :], strict=False):
            if holds(text[start:end], words):
                return text[start:end], text.count("\n", 0, start)
    return words, 0


def _cut_results(turn: Invocation, call: ChatStep, place: str, words: str) -> Iterator[Loss]:
    for step in turn.steps(ToolStep):
        result = step.output.result or ""
        if step.start.time <= call.start.time and holds(result, words):
            location = f"{place}/{step.address.partition('/')[2]}"
            reason = "It was cut from the tool's result, which was too long to send whole."
            if any(not holds(note.text, words) for note in step.noted(ResultNote)):
                reason = "The tool returned it, and the result was replaced before it was sent."
            yield Part("tool_result", step.name, location, _sentence(result, words)[0]), reason


def _forgotten(
    turn: Invocation, call: ChatStep, earlier: Sequence[Step], words: str
) -> Iterator[Loss]:
    sent = call.request.messages
    for number, step in reversed(list(enumerate(earlier, 1))):
        old, name = Invocation(step), f"turn{number}"
        asked = old.user_message.text if old.user_message else ""
        is_kept = any(isinstance(m, UserMessage) and asked in (m.text, m.question) for m in sent)
        for text in (asked, old.text or ""):
            if holds(text, words):
                reason = "That turn was sent without it." if is_kept else _why_gone(turn, old, sent)
                yield Part("history", name, name, _sentence(text, words)[0]), reason
                break
        else:
            for done in old.tool_executions:
                if holds(done.result or "", words):
                    cut = "It was cut from the tool's result, to fit the memory's window."
                    has_result = is_kept and any(isinstance(m, ToolMessage) for m in sent)
                    text = _sentence(done.result or "", words)[0]
                    part = Part("tool_result", done.name, f"{name}/tool:{done.name}", text)
                    yield part, cut if has_result else _why_gone(turn, old, sent)
    if not earlier:  # a trace on its own has what the memory gave
        read = (m for step in turn.steps(MemoryStep) for m in step.output.messages or ())
        for message in read:
            if holds(message.text, words):
                part = Part("history", "memory", "memory", _sentence(message.text, words)[0])
                yield part, "The memory gave it, and it was left out to fit the model's context."


def _why_gone(turn: Invocation, old: Invocation, sent: Sequence[Message]) -> str:
    if turn.input.features is None:
        return "The program did not send that turn again."
    if not turn.input.features.memory:
        return "The memory was switched off."
    if not any(step.name == "write" for step in old.steps(MemoryStep)):
        return "That turn was never written to the memory."
    if QUESTION in sent:
        return "That turn was summarised, and the summary does not have it."
    notes = (note for step in (turn.step, *turn.step.walk()) for note in step.noted(TrimmedNote))
    if any(note.cause == "context" and note.turns for note in notes):
        return "That turn was left out to fit the model's context."
    return "That turn is out of the memory's window, or the memory was cleared since."


def _passed_over(turn: Invocation, words: str) -> Iterator[Loss]:
    """For documents that are not at hand. A trace has only the start of a passage that missed."""
    done = set()
    for retrieval in turn.steps(RetrievalStep):
        found = Explanation.of(retrieval)
        for candidate in (c for search in found.searches for c in search.candidates):
            source = candidate.source
            if holds(source.text, words) and source.location not in done:
                done.add(source.location)
                yield _passage(source, words), _fate(candidate, found)


def _passage(source: Source, words: str) -> Part:
    text, below = _sentence(source.text, words)
    location = replace(source, line=source.line and source.line + below).location
    return Part("source", source.source, location, text)


def _fate(candidate: Candidate, found: Explanation) -> str:
    place = candidate.reranked or candidate.merged or candidate.fused
    ranked = f"It was ranked number {place}" if place else "It was found"
    if candidate.fate == "below_min_score" and None not in (candidate.score, found.min_score):
        return f"{ranked}, with a score of {candidate.score:.2f}; min_score is {found.min_score:g}."
    if candidate.fate == "past_top_k" and found.top_k:
        return f"{ranked}, and top_k is {found.top_k}."
    if candidate.number:
        return "It was retrieved, and then left out of the message."
    return f"{ranked}, and a later stage of retrieval dropped it."


def _in_documents(project: Project, turn: Invocation, words: str) -> Iterator[Loss]:
    """Read the documents as they are today. The index is not touched."""
    try:
        table = assistant_table(project, recorded_overrides(project, turn.step))[1]
    except UsageError:  # it ran with documents or a filter that a trace may not choose
        return
    if turn.input.assistant not in project.config.assistants or not table.documents:
        return
    root, paths = Path(os.path.abspath(project.root)), [*map(Path, table.document_paths)]
    folders = Folders(paths, root, table.exclude)
    listing, retrievals = folders.scan(), turn.steps(RetrievalStep)
    found = Explanation.of(retrievals[0]) if retrievals else None
    ranked = [one for search in found.searches for one in search.candidates] if found else []
    for name, path in _files(folders, [*listing.files, *listing.skipped]):
        if not (passages := _passages(name, path, table, words)):
            continue
        places = {passage.location: passage for passage in passages}
        own = next((one for one in ranked if _is_one_of(one.source, passages)), None)
        skipped = next((why for top, why in listing.skipped.items() if _covers(top, name)), None)
        if own and found:
            reason = _fate(own, found)
        elif skipped := skipped or (found.left_out.get(name) if found else None):
            reason = f"The file was never indexed. {skipped}"
        elif found is None:
            reason = "Retrieval was switched off."
        else:
            is_narrowed = bool(table.filter or any(found.passed_over.values()))
            reason = f"Its passage is not among the first {len(ranked)} of the search"
            reason += ", or a filter or the router left it out." if is_narrowed else "."
        if path.stat().st_mtime > turn.step.start.time and not skipped:
            reason = "The file has changed since this turn, so it may not have had the text then."
        yield _passage(places[own.source.location] if own else passages[0], words), reason


def _is_one_of(ranked: Source, passages: Sequence[Source]) -> bool:
    return any(
        ranked.location == own.location and one_line(ranked.text, 40) == one_line(own.text, 40)
        for own in passages
    )


def _covers(skipped: str, name: str) -> bool:
    return name == skipped or (skipped.endswith("/") and name.startswith(skipped))


def _files(folders: Folders, names: Sequence[str]) -> Iterator[tuple[str, Path]]:
    for name in names:
        if (path := folders.locate(name.rstrip("/"))) and path.is_dir() and not path.is_symlink():
            below = (file.relative_to(path).as_posix() for file in sorted(path.rglob("*")))
            inside = ((name + file, folders.locate(name + file)) for file in below)
            yield from ((file, found) for file, found in inside if found and found.is_file())
        elif path and path.is_file():
            yield name, path


def _passages(name: str, path: Path, table: RetrievalConfig, words: str) -> list[Source]:
    """Return the passages of a file that hold the words, or its page if they straddle two."""
    try:
        document = read_document(name, read_bytes(path))
    except (WorkbenchError, OSError):
        return []
    line = 1 if document.has_lines else None
    pages = [Source(p.text, name, line=line, page=p.page) for p in document.parts]
    if not (pages := [page for page in pages if holds(page.text, words)]):
        return []
    chunks = chunk_document(document, table.chunk_size, table.chunk_overlap)
    passages = (Source(chunk.text, name, line=chunk.line, page=chunk.page) for chunk in chunks)
    return [passage for passage in passages if holds(passage.text, words)] or pages
