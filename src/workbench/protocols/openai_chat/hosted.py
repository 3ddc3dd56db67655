"""Hosted tools and citations in Chat Completions, where each provider has keys of its own."""

from __future__ import annotations

from workbench.core.chat import HostedCall
from workbench.core.json_fields import as_count, as_list, as_object, as_objects, as_text
from workbench.core.jsondata import JsonObject
from workbench.core.sources import Source
from workbench.protocols.hosted import citation, distinct, hosted_call, links
from workbench.protocols.messages import parse_embedded


class HostedWork:
    """Gathers them from the chunks of one reply."""

    def __init__(self) -> None:
        self._executed: dict[int, JsonObject] = {}
        self._cited: list[Source] = []
        self._listed: list[Source] = []

    def read_chunk(self, chunk: JsonObject) -> None:
        """Perplexity and xAI list the sources beside the choices, again in every chunk."""
        found = {as_text(item.get("url")): item for item in as_objects(chunk.get("search_results"))}
        urls = [url for url in as_list(chunk.get("citations")) if type(url) is str] or found
        known = ((url, found.get(url, {})) for url in urls)
        listed = [citation(url, item.get("title"), item.get("snippet")) for url, item in known]
        self._listed = listed or self._listed

    def read_delta(self, delta: JsonObject) -> None:
        for at, tool in enumerate(as_objects(delta.get("executed_tools"))):  # Groq's
            index = as_count(tool.get("index"))
            known = self._executed.setdefault(at if index is None else index, {})
            known.update(item for item in tool.items() if item[1])
        notes = [as_object(n.get("url_citation")) for n in as_objects(delta.get("annotations"))]
        notes += as_objects(as_object(delta.get("context")).get("citations"))  # Azure's own data
        self._cited += (
            citation(
                note.get("url") or note.get("filepath"), note.get("title"), note.get("content")
            )
            for note in notes
        )

    def calls(self) -> tuple[HostedCall, ...]:
        return tuple(
            hosted_call(
                as_text(tool.get("name") or tool.get("type")),
                parse_embedded(tool.get("arguments")),
                tool.get("output")
                or links(as_objects(as_object(tool.get("search_results")).get("results")))
                or None,
            )
            for tool in self._executed.values()
        )

    def citations(self) -> tuple[Source, ...]:
        return distinct((*self._listed, *self._cited))
