"""Models by name. Making one is cheap: nothing is imported, read or contacted until it is used."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar, Unpack, cast

from workbench.core.chat import ChatSettings
from workbench.core.errors import ConfigError, suggest
from workbench.core.json_fields import as_objects, as_text
from workbench.core.payloads import HttpInput
from workbench.core.settings_checks import settings_fault
from workbench.models.presets import PRESETS
from workbench.models.protocols import ChatModel, EmbeddingModel, ModerationModel, ScoringModel
from workbench.models.wire.attempts import JsonReply, attempt, persist
from workbench.models.wire.chat import ServerChatModel
from workbench.models.wire.keys import CommandKey
from workbench.models.wire.location import ServerOptions, locate, names_a_server, split_name
from workbench.models.wire.text_models import (
    OllamaEmbeddingModel,
    ServerEmbeddingModel,
    ServerModerationModel,
    ServerScoringModel,
    ServerTextModel,
)
from workbench.protocols.quirks import CUTS_PROMPTS, LONG_PROMPT_CACHE, NO_PROMPT_CACHE

_Model = TypeVar("_Model", bound=ServerTextModel)
_CACHE_LIFETIMES = {"5m": set(), "1h": {LONG_PROMPT_CACHE}, "off": {NO_PROMPT_CACHE}}


class ChatOptions(ServerOptions, total=False):
    """The options of `chat_model`: how to reach the server, and default settings."""

    api: str | None
    fallback: str | ChatModel | Sequence[str | ChatModel] | None
    stream: bool
    prompt_cache: str | None
    context_window: int | None
    quirks_file: str | os.PathLike[str] | None
    temperature: float | None
    top_p: float | None
    max_tokens: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    stop_sequences: str | Sequence[str] | None
    seed: int | None
    user: str | None
    reasoning_effort: str | None
    tool_choice: str | None
    top_logprobs: int | None


class EmbeddingOptions(ServerOptions, total=False):
    """The options of `embedding_model`."""

    query_prefix: str | None
    passage_prefix: str | None
    pooling: str | None


# One table of the config may describe a model of any kind, so each passes over the others' options.
_OPTIONS = {*ChatOptions.__annotations__, *EmbeddingOptions.__annotations__}


def chat_model(name: str, **options: Unpack[ChatOptions]) -> ChatModel:
    """Return the chat model called `name`.

    With a `base_url`, that is the server's name for it. Without, it is `local`, `hf:OWNER/REPO`,
    a `.gguf` path, `PRESET:MODEL`, or plainly one of OpenAI's models, such as `gpt-5`.
    """
    _refuse_unknown(options)
    settings, window = ChatSettings.from_json(options), options.get("context_window")
    if fault := settings_fault(settings):
        raise ConfigError(fault)
    if window is not None and window < 1:
        raise ConfigError(f"context_window must be a number of tokens above 0, not {window}.")
    if not names_a_server(options) and is_embedded(name):
        if options.get("fallback"):
            raise ConfigError(f"{name!r} runs in this process and is never down. Remove fallback.")
        _cache_quirks(options.get("prompt_cache"), "local")
        _refuse_server_options(name, options)
        from workbench.models.local import embedded_model

        return embedded_model(name, settings=settings, context_window=window)
    location = locate(name, options, options.get("api"))
    quirks_file = options.get("quirks_file")
    return ServerChatModel(
        location.model,
        location.endpoint,
        location.prices,
        api=location.api,
        settings=settings,
        stream=options.get("stream") is not False,
        extra_body=options.get("extra_body") or {},
        context_window=window,
        known_quirks=location.quirks | _cache_quirks(options.get("prompt_cache"), location.api),
        quirks_file=Path(quirks_file) if quirks_file else None,
        may_change_api=options.get("api") is None,
        fallback=_fallback(options),
    )


def _cache_quirks(lifetime: str | None, api: str) -> set[str]:
    if lifetime is None:
        return set()
    if api != "anthropic":
        raise ConfigError('prompt_cache is only for api = "anthropic". Take it out.')
    if lifetime not in _CACHE_LIFETIMES:
        raise ConfigError(f'prompt_cache must be "5m", "1h" or "off", not {lifetime!r}.')
    return _CACHE_LIFETIMES[lifetime]


def _fallback(options: ChatOptions) -> tuple[ChatModel, ...]:
    given = options.get("fallback") or ()
    models = []
    for item in given if isinstance(given, Sequence) and not isinstance(given, str) else [given]:
        if isinstance(item, str):
            item = chat_model(item, quirks_file=options.get("quirks_file"))
        elif not (hasattr(item, "chat") and hasattr(item, "name")):
            kind = type(item).__name__
            raise ConfigError(f"fallback takes chat models or their names, not {kind}.")
        models.append(item)
    return tuple(models)


def embedding_model(name: str, **options: Unpack[EmbeddingOptions]) -> EmbeddingModel:
    """Return the embedding model `local`, `hf:OWNER/REPO` in ONNX, or one that a server has.

    An index puts the two prefixes before its queries and its passages.
    """
    from workbench.models.encoders import hub_embedder, local_embedder

    _refuse_unknown(options)
    pooling = options.get("pooling")
    prefixes = options.get("query_prefix") or "", options.get("passage_prefix") or ""
    if name.startswith("hf:") and not names_a_server(options):
        _refuse_server_options(name, options)
        return hub_embedder(name, pooling, *prefixes)
    if pooling:
        raise ConfigError(f"pooling is only for an hf: model, and {name!r} is not one. Remove it.")
    if name == "local" and not names_a_server(options):
        if any(prefixes):
            raise ConfigError("The local embedder was trained without prefixes. Remove them.")
        _refuse_server_options(name, options)
        return local_embedder()
    model = _on_server(ServerEmbeddingModel, name, options)
    model.query_prefix, model.passage_prefix = prefixes
    return model


def scoring_model(name: str, **options: Unpack[ServerOptions]) -> ScoringModel:
    """Return the re-ranking model called `name`: `local`, or one behind a server's `/rerank`."""
    if name == "local" and not names_a_server(options):
        from workbench.models.encoders import local_scorer

        _refuse_server_options(name, options)
        return local_scorer()
    return _on_server(ServerScoringModel, name, options)


def moderation_model(
    name: str = "omni-moderation-latest", **options: Unpack[ServerOptions]
) -> ModerationModel:
    """Return the model called `name` behind a server's `/moderations`."""
    return _on_server(ServerModerationModel, name, options)


def is_embedded(name: str) -> bool:
    """Whether a name without a base_url means a model that runs in this process."""
    is_file = name.lower().endswith(".gguf") and name.partition(":")[0].lower() not in PRESETS
    return name == "local" or name.startswith("hf:") or is_file


def on_same_server(name: str, other: str, options: ServerOptions) -> str:
    """Return the name by which `options` reach the model `other` on the server of `name`."""
    if not names_a_server(options) and is_embedded(name):
        raise ConfigError(f"{name!r} runs in this process, so it has no server with {other!r}.")
    preset, _ = split_name(name, options)
    prefix = next((f"{key}:" for key, known in PRESETS.items() if known is preset), "")
    return prefix + other.removeprefix(prefix)


async def list_models(model: ChatModel) -> list[str]:
    """Return the names of the models on `model`'s server. Any other model lists only itself."""
    if not isinstance(model, ServerChatModel):
        return [model.name]
    endpoint = model.endpoint
    path = model.protocol.models_path(endpoint.address.url)
    reply = await persist(endpoint, lambda: attempt(endpoint, path, None, JsonReply(), HttpInput()))
    listed = as_objects(reply.get("data") or reply.get("models"))
    return sorted({as_text(item.get("id") or item.get("name")) for item in listed} - {""})


async def learn_key(model: object) -> None:
    """Run the command that prints `model`'s key, so that it is hidden from the first event on."""
    if isinstance(model, ServerChatModel) and isinstance(key := model.endpoint.key, CommandKey):
        await key.read()


def preload(model: object) -> None:
    """Do the slow imports that `model`'s first call would wait for. This blocks."""
    if isinstance(model, ServerChatModel | ServerTextModel):
        model.endpoint.route.load()
        model.prices.load()
    elif own := getattr(model, "preload", None):
        own()


def _on_server(kind: type[_Model], name: str, options: ServerOptions) -> _Model:
    _refuse_unknown(options)
    if not names_a_server(options) and is_embedded(name):
        raise ConfigError(f"{name!r} cannot serve {kind.path}. Name a model on a server.")
    if options.get("fallback"):  # its vectors or scores would not compare with this model's
        raise ConfigError(f"{name!r} serves {kind.path}, and only chat has a fallback. Remove it.")
    location = locate(name, options, "chat")  # these models are reached in OpenAI's way
    if kind is ServerEmbeddingModel and CUTS_PROMPTS in location.quirks:
        kind = cast("type[_Model]", OllamaEmbeddingModel)
    return kind(location.model, location.endpoint, location.prices, options.get("extra_body") or {})


def _refuse_unknown(options: Mapping[str, object]) -> None:
    for name in options.keys() - _OPTIONS:
        raise ConfigError(f"A model has no option {name!r}. {suggest(name, _OPTIONS)}")


def _refuse_server_options(name: str, options: Mapping[str, object]) -> None:
    for option in (*ServerOptions.__annotations__, "api"):
        if options.get(option) is not None:
            raise ConfigError(
                f"{option} is for a model on a server, and {name!r} runs in this process. "
                "Remove it, or give base_url."
            )
