"""The hosted tools' calls and the citations of a candidate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from workbench.core.chat import HostedCall
from workbench.core.json_fields import as_count, as_list, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject, without_blanks
from workbench.core.sources import Source
from workbench.protocols.gemini.fields import fields
from workbench.protocols.hosted import citation, distinct, hosted_call, links

_TOOL_NAMES = {"google_search_web": "google_search"}


def hosted_calls(candidate: JsonObject) -> tuple[HostedCall, ...]:
    """Only on request do the parts tell of a search. Otherwise the metadata does."""
    told = list(_in_parts(candidate.get("content", {}).get("parts", [])))
    inferred = {call.name: call for call in _in_metadata(candidate)}
    for at, call in reversed([*enumerate(told)]):
        if (same := inferred.pop(call.name, None)) and same.result:
            told[at] = replace(call, result=same.result, failed=same.failed)
    return (*inferred.values(), *told)


def _in_parts(parts: list[JsonObject]) -> Iterator[HostedCall]:
    def answer(after: int, key: str, call: JsonObject) -> JsonObject:
        later = (fields(part[key]) for part in parts[after:] if key in part)
        return next((each for each in later if each.get("id") == call.get("id")), {})

    for at, part in enumerate(parts):
        if code := fields(part.get("executableCode")):
            ran = answer(at, "codeExecutionResult", code)
            failed = as_text(ran.get("outcome")) not in ("", "OUTCOME_OK")
            result = ran.get("output") or (ran["outcome"] if failed else "" if ran else None)
            yield hosted_call("code_execution", {"code": code.get("code")}, result, failed=failed)
        elif call := fields(part.get("toolCall")):
            name = as_text(call.get("toolType")).lower()
            response = answer(at, "toolResponse", call).get("response")
            yield hosted_call(_TOOL_NAMES.get(name, name), call.get("args"), response)


def _in_metadata(candidate: JsonObject) -> Iterator[HostedCall]:
    grounding = fields(candidate.get("groundingMetadata"))
    chunks = [fields(chunk) for chunk in as_objects(grounding.get("groundingChunks"))]
    pages = list(
        map(fields, as_objects(candidate.get("urlContextMetadata", {}).get("urlMetadata")))
    )
    searches = (
        ("google_search", "web", grounding.get("webSearchQueries")),
        ("file_search", "retrievedContext", grounding.get("retrievalQueries")),
        ("google_maps", "maps", None),
    )
    for name, kind, queries in searches:
        found = [fields(chunk[kind]) for chunk in chunks if kind in chunk]
        if queries or (found and not (kind == "web" and pages)):  # a fetched page is a chunk too
            listed = links({"title": item.get("title"), "url": item.get("uri")} for item in found)
            yield hosted_call(name, without_blanks(queries=queries), listed or None)
    if pages:
        urls = [as_text(page.get("retrievedUrl")) for page in pages]
        ends = [
            as_text(page.get("urlRetrievalStatus")).rpartition("_")[2].lower() for page in pages
        ]
        result = links({"title": f"{e}:", "url": url} for e, url in zip(ends, urls, strict=True))
        yield hosted_call("url_context", {"urls": urls}, result, failed="success" not in ends)


def citations(candidate: JsonObject) -> tuple[Source, ...]:
    """A chunk that no part of the answer rests on was found, and is not cited."""
    grounding = fields(candidate.get("groundingMetadata"))
    supports = map(fields, as_objects(grounding.get("groundingSupports")))
    used = {as_count(at) for each in supports for at in as_list(each.get("groundingChunkIndices"))}
    chunks = enumerate(as_objects(grounding.get("groundingChunks")))
    cited: list[Json] = [place for at, chunk in chunks if at in used for place in chunk.values()]
    recited = fields(candidate.get("citationMetadata"))
    cited += as_objects(recited.get("citationSources") or recited.get("citations"))
    return distinct(
        citation(
            place.get("uri") or place.get("title") or place.get("fileSearchStore"),
            place.get("title"),
            place.get("text"),
            page=place.get("pageNumber"),
        )
        for place in map(fields, cited)
    )
