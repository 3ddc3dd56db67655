"""Which server a model's name and options mean, and which key may go there."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

from workbench.core.credentials import hide_credentials
from workbench.core.errors import ConfigError, suggest
from workbench.models.presets import OLLAMA_PORT, PRESETS, Preset, is_hosted_by_openai
from workbench.models.prices import PriceList
from workbench.models.wire.endpoint import DEFAULT_RETRIES, DEFAULT_TIMEOUT, Endpoint
from workbench.models.wire.keys import ApiKey, ClientKey, CommandKey, VariableKey
from workbench.protocols.quirks import Quirks
from workbench.protocols.registry import protocol_named
from workbench.transport.address import Address
from workbench.transport.routes import HttpClient, Route

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

_OLLAMA_TAG = re.compile(r"latest|instruct|text|v\d.*|\d+b(-.*)?", re.I)


class ServerOptions(TypedDict, total=False):
    """The options that every kind of model on a server takes."""

    base_url: str | None
    api_key: str | None
    api_key_env: str | None
    api_key_cmd: str | Sequence[str] | None
    timeout: float | None
    max_retries: int | None
    headers: Mapping[str, str] | None
    extra_body: Mapping[str, object] | None
    prices: Mapping[str, float] | None
    http_client: HttpClient | None
    client: OpenAI | AsyncOpenAI | None


@dataclass(frozen=True)
class Location:
    """A model by its server's name for it, and what is known of that server."""

    model: str
    endpoint: Endpoint
    prices: PriceList
    api: str
    quirks: Quirks


def locate(name: str, options: ServerOptions, api: str | None = None) -> Location:
    """`api` is the protocol that will be spoken, if that is not left to the preset."""
    if (client := options.get("client")) is not None:
        return _locate_client(name, client, options, api)
    base_url = options.get("base_url")
    preset, model = split_name(name, options)
    hide_credentials(options.get("extra_body"))
    home = _home(preset) if preset else None
    address = Address(base_url) if base_url is not None else home
    if address is None:
        variable = preset.url_variable if preset else None
        raise ConfigError(f"The model {name!r} needs an address. Set {variable}, or give base_url.")
    # A preset's key and headers go to the preset's own server, never to another base_url.
    owner = preset if home and home.site == address.site else None
    variables = owner.header_variables if owner else {}
    headers = {key: os.environ[name] for key, name in variables.items() if os.environ.get(name)}
    headers.update(owner.headers if owner else {})
    timeout, retries = options.get("timeout"), options.get("max_retries")
    native = _native_api(preset, address, api)
    is_root = owner or address.url.endswith("/v1beta")  # any other address is given whole
    rooted = _speaking(options.get("api")) or (preset if is_root else None)
    if rooted and rooted.compatible_path and (api or native or "chat") != rooted.api:
        address.url = protocol_named(rooted.api).root(address.url) + rooted.compatible_path
    endpoint = Endpoint(
        address,
        _key(options, owner, address),
        headers={**headers, **(options.get("headers") or {})},
        timeout=DEFAULT_TIMEOUT if timeout is None else timeout,
        max_retries=DEFAULT_RETRIES if retries is None else retries,
        route=Route(bool(owner and owner.uses_sdk), http_client=options.get("http_client")),
    )
    return _location(name, model, preset, endpoint, options, native or api)


def _speaking(api: object) -> Preset | None:
    return next((p for p in PRESETS.values() if p.compatible_path and p.api == api), None)


def _native_api(preset: Preset | None, address: Address, api: str | None) -> str | None:
    """Return the preset's own protocol, unless the compatible one is asked for or addressed."""
    if preset is None or preset.compatible_path is None:
        return None
    is_meant = api == preset.api if api else not address.url.endswith("/openai")
    return preset.api if is_meant else None


def names_a_server(options: ServerOptions) -> bool:
    """Whether the options say how to reach a server, so that no model in the process is meant."""
    return any(options.get(key) is not None for key in ("base_url", "client", "http_client"))


def _locate_client(
    name: str, client: OpenAI | AsyncOpenAI, options: ServerOptions, api: str | None
) -> Location:
    """The client has the address and the key. Its limits hold unless the options name others."""
    for key in ("base_url", "api_key", "api_key_env", "api_key_cmd", "http_client"):
        if options.get(key) is not None:
            raise ConfigError(f"Give only one of client and {key}. The client has its own.")
    route = Route(client=client)
    preset, model = split_name(name, options)
    hide_credentials(options.get("extra_body"))
    timeout, retries = options.get("timeout"), options.get("max_retries")
    endpoint = Endpoint(
        Address(str(client.base_url)),
        ClientKey(),
        headers=options.get("headers"),
        timeout=(route.client_timeout or DEFAULT_TIMEOUT) if timeout is None else timeout,
        max_retries=client.max_retries if retries is None else retries,
        route=route,
    )
    return _location(name, model, preset, endpoint, options, api)


def _location(
    name: str,
    model: str,
    preset: Preset | None,
    endpoint: Endpoint,
    options: ServerOptions,
    api: str | None,
) -> Location:
    address = endpoint.address
    is_public = address.is_secure and not address.is_loopback
    prices = PriceList(model, options.get("prices"), address.url if is_public else None)
    provider = next((known for known in PRESETS.values() if known.base_url == address.url), None)
    known = (provider if is_public else None) or (preset if name != model else None)
    if known is None and address.site.endswith(f":{OLLAMA_PORT}"):
        known = PRESETS["ollama"]
    usual = provider.api if provider and not provider.compatible_path else "chat"
    api = api or (usual if options.get("base_url") is None else "chat")
    quirks = known.quirks | known.quirks_by_api.get(api, frozenset()) if known else frozenset()
    return Location(model, endpoint, prices, api, quirks)


def split_name(name: str, options: ServerOptions) -> tuple[Preset | None, str]:
    """Return the preset that `name` means, if any, and the server's own name for the model."""
    has_address = options.get("base_url") is not None or options.get("client") is not None
    prefix, colon, model = name.partition(":")
    preset = PRESETS.get(prefix.lower()) if colon else None
    if preset is None or (has_address and preset.is_also_a_model):
        preset, model = None, name
    if not model.strip():
        raise ConfigError(f"The model {name!r} lacks a name, such as {name or 'ollama:'}qwen3.")
    if preset is None and not has_address:
        _require_openai_model(name, options.get("api_key_env"))
        preset = PRESETS["openai"]
    if preset and preset.is_also_a_model and _OLLAMA_TAG.fullmatch(model):
        raise ConfigError(
            f"The model {name!r} has no base_url, and {model!r} is a tag of Ollama's. "
            f"Give base_url, or write ollama:{name}."
        )
    return preset, model


def _require_openai_model(name: str, key_variable: str | None) -> None:
    """A forgotten base_url must not send the text and another server's key to OpenAI."""
    if name.lower() in PRESETS:
        raise ConfigError(f"{name!r} is a preset. Add the model's name, as in {name}:MODEL.")
    if not is_hosted_by_openai(name):
        prefix, colon, _ = name.partition(":")
        problem = (
            f"{prefix!r} is not a preset. {suggest(prefix, PRESETS)}"
            if colon
            else "is not known as one of OpenAI's."
        )
        raise ConfigError(
            f"The model {name!r} has no base_url, and {problem} Give base_url, or name the "
            f"provider, as in ollama:{name} or openai:{name}."
        )
    for provider, preset in PRESETS.items():
        if preset.key_variable == key_variable and provider != "openai":
            raise ConfigError(
                f"The model {name!r} has no base_url, so {key_variable} would go to OpenAI. "
                f"Give base_url, or write {provider}:{name}."
            )


def _home(preset: Preset) -> Address | None:
    if preset.url_variable and (url := os.environ.get(preset.url_variable)):
        try:
            address = Address(preset.read_url(url))
        except ConfigError as error:
            raise ConfigError(f"{preset.url_variable} is wrong. {error}") from None
        if address.url == address.site:
            address.url += preset.url_path
        return address
    return Address(preset.base_url) if preset.base_url else None


def _key(options: ServerOptions, owner: Preset | None, address: Address) -> ApiKey:
    given = [name for name in ("api_key", "api_key_env", "api_key_cmd") if options.get(name)]
    if len(given) > 1:
        raise ConfigError(f"Give only one of {' and '.join(given)}.")
    if variable := options.get("api_key_env"):
        return VariableKey(variable)
    if command := options.get("api_key_cmd"):
        return CommandKey(command)
    if given or owner is None:
        return ApiKey(options.get("api_key"))
    return VariableKey(owner.key_variable, required=owner.needs_key and not address.is_loopback)
