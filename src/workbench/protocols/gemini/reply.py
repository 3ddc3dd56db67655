"""Reading the reply of generateContent, streamed or whole."""

from __future__ import annotations

from workbench.core.chat import ChatRequest, ChatResponse, TokenLogprobs, Usage
from workbench.core.json_fields import as_count, as_list, as_number, as_objects, as_text, storable
from workbench.core.jsondata import JsonObject, without_blanks
from workbench.core.messages import AiMessage, ToolCall
from workbench.protocols.answer import AnswerBuffer
from workbench.protocols.failures import cut_short, reported, unexpected
from workbench.protocols.gemini import hosted
from workbench.protocols.gemini.addresses import generation
from workbench.protocols.gemini.answer_parts import layout, read_call
from workbench.protocols.gemini.chunks import JoinedReply, chunks_in
from workbench.protocols.gemini.fields import fields
from workbench.protocols.stop_reasons import incomplete_reason
from workbench.protocols.tool_calls import call_ids_in, check_call_count

_SECONDS_FOR_USAGE = 10.0
_GROUNDING = ("groundingMetadata", "urlContextMetadata", "citationMetadata")


class GeminiReply:
    """Folds chunks into a response, of the first candidate."""

    def __init__(self, request: ChatRequest, answer: AnswerBuffer, origin: str) -> None:
        self.patience: float | None = None
        self._request = request
        self._answer = answer
        self._origin = origin
        self._joined = JoinedReply()

    def read(self, events: list[JsonObject]) -> None:
        for chunk in chunks_in(events):
            if error := chunk.get("error"):
                raise reported(error)
            for part in self._joined.add(chunk):
                add = self._answer.add_reasoning if part.get("thought") else self._answer.add_text
                add(as_text(part.get("text")))
            candidates = map(fields, as_objects(chunk.get("candidates")))
            if any(map(_reason, candidates)) or _block(fields(chunk)):
                self.patience = _SECONDS_FOR_USAGE
        self._answer.flush()

    def result(self, head: bytes) -> ChatResponse:
        whole = self._joined.whole()
        if not whole.keys() & {"candidates", "promptFeedback", "usageMetadata"}:
            raise unexpected(head)
        is_unstreamed = head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
        if self.patience is None and not is_unstreamed:
            raise cut_short()
        candidate: JsonObject = next(iter(whole.get("candidates", ())), {})
        parts = candidate.get("content", {}).get("parts", [])
        text, reasoning = self._answer.close()
        calls = self._calls(parts)
        reason = _finish_reason(whole, candidate, has_parts=bool(parts))
        opaque = without_blanks(
            parts=layout(parts),
            grounding=storable(_grounding(candidate)),
            ending=None if reason in (None, "stop") else storable(_ending(whole, candidate)),
        )
        model = storable(as_text(whole.get("modelVersion")))
        return ChatResponse(
            AiMessage(text, calls, reasoning, self._origin, opaque),
            "tool_calls" if calls and reason in (None, "stop") else reason,
            _usage(whole.get("usageMetadata", {}), _searches(candidate, model)),
            model or None,
            logprobs=_logprobs(candidate.get("logprobsResult", {})),
            id=storable(as_text(whole.get("responseId"))) or None,
            hosted_calls=hosted.hosted_calls(candidate),
            citations=hosted.citations(candidate),
        )

    def _calls(self, parts: list[JsonObject]) -> tuple[ToolCall, ...]:
        if not (called := [part for part in parts if "functionCall" in part]):
            return ()
        check_call_count(len(called))
        taken = call_ids_in(self._request.messages)
        return tuple(read_call(part, taken) for part in called)


def _reason(candidate: JsonObject) -> str:
    reason = as_text(candidate.get("finishReason")).upper()
    return "" if reason.endswith("UNSPECIFIED") else reason


def _block(reply: JsonObject) -> JsonObject:
    """Return why the prompt was blocked, if it was."""
    feedback = fields(reply.get("promptFeedback"))
    return feedback if feedback.get("blockReason") else {}


def _finish_reason(whole: JsonObject, candidate: JsonObject, *, has_parts: bool) -> str | None:
    """A reason that we do not know, such as OTHER, still says that the answer is not whole."""
    if _block(whole):
        return "content_filter"
    if reason := _reason(candidate):
        return "stop" if reason == "STOP" else incomplete_reason(reason) or "interrupted"
    return None if has_parts else "interrupted"


def _ending(whole: JsonObject, candidate: JsonObject) -> JsonObject:
    """Google's own account of an answer that is not whole."""
    keys = ("finishReason", "finishMessage", "safetyRatings")
    return _block(whole) or {key: candidate[key] for key in keys if key in candidate}


def _grounding(candidate: JsonObject) -> JsonObject:
    """The search's entry point is a page of HTML that only repeats its queries."""
    found = {key: dict(candidate.get(key, {})) for key in _GROUNDING}
    found["groundingMetadata"].pop("searchEntryPoint", None)
    return without_blanks(**found)


def _searches(candidate: JsonObject, model: str) -> int | None:
    """Count what is charged: from Gemini 3 on each query, and before that the grounded prompt."""
    queries = as_list(candidate.get("groundingMetadata", {}).get("webSearchQueries"))
    count = len(set(map(as_text, queries)) - {""})
    return (count if (generation(model) or 3) >= 3 else min(count, 1)) or None


def _usage(report: JsonObject, searches: int | None) -> Usage | None:
    """What hosted tools returned is input, and thoughts are output. Google counts both apart."""
    names = ("prompt", "toolUsePrompt", "candidates", "thoughts", "cachedContent")
    counts = [as_count(report.get(f"{name}TokenCount")) for name in names]
    prompt, from_tools, written, thoughts, cached = counts
    if not any(counts):
        return None
    sent, received = (prompt or 0) + (from_tools or 0), (written or 0) + (thoughts or 0)
    return Usage(sent, received, cached, thoughts, web_searches=searches)


def _logprobs(result: JsonObject) -> tuple[TokenLogprobs, ...]:
    tops = [
        as_objects(fields(top).get("candidates")) for top in as_list(result.get("topCandidates"))
    ]
    return tuple(
        TokenLogprobs(*_token(chosen), tuple(map(_token, tops[at] if at < len(tops) else ())))
        for at, chosen in enumerate(as_objects(result.get("chosenCandidates")))
    )


def _token(reported: JsonObject) -> tuple[str, float]:
    """Google's JSON leaves out a zero, which is the log-probability of a certain token."""
    token = fields(reported)
    return storable(as_text(token.get("token"))), as_number(token.get("logProbability")) or 0.0
