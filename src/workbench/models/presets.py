"""Providers as data: an address, the variable that holds the key, and known quirks."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit


@dataclass(frozen=True, kw_only=True)
class Preset:
    """What `PRESET:MODEL` stands for."""

    base_url: str | None
    key_variable: str
    needs_key: bool = True
    url_variable: str | None = None
    """Replaces the address, as it does for the provider's own clients."""
    url_path: str = ""
    """Follows that variable's value, if it names only a host."""
    read_url: Callable[[str], str] = str
    """Makes a URL of that variable's value."""
    api: str = "chat"
    compatible_path: str | None = None
    """Where `api` is the provider's own: what follows its root in its OpenAI-compatible address."""
    quirks: frozenset[str] = frozenset()
    """Words of `protocols.quirks`, which spare a first refusal."""
    quirks_by_api: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """Those that hold for one protocol only."""
    headers: Mapping[str, str] = field(default_factory=dict)
    header_variables: Mapping[str, str] = field(default_factory=dict)
    uses_sdk: bool = False
    """Its own server is reached through the openai SDK."""
    is_also_a_model: bool = False
    """Beside a base_url the prefix is not a preset, since Ollama has a `mistral:7b`."""


_OPENAI_VARIANTS = (
    "mini|nano|pro|max|turbo|chat|codex|latest|preview|instruct|vision|audio|realtime|search|api"
    "|deep-research|astra|sol|terra|luna|cyber"
)
_OPENAI_MODEL = re.compile(
    r"(gpt-(3\.5|4o|[4-9](\.\d+)?|audio|realtime)|chatgpt-4o|o[134]|codex-mini|computer-use"
    r"|text-embedding-(3-small|3-large|ada-002)|(omni|text)-moderation(-stable)?)"
    rf"(-({_OPENAI_VARIANTS}|\d+k?))*"
)


def is_hosted_by_openai(model: str) -> bool:
    """Whether this is plainly OpenAI's name for a model that it serves, or for one tuned from it.

    Look-alikes are not: `gpt-oss-20b`, Azure's `gpt-35-turbo`, a deployment `gpt-4o-prod`.
    """
    base = model.split(":")[1] if model.startswith("ft:") else model
    return bool(_OPENAI_MODEL.fullmatch(base))


OLLAMA_PORT = 11434
_FORMAT_HIDES_TOOLS = "no_json_mode@tools"  # its grammar leaves the model no way to write a call


def _ollama_url(value: str) -> str:
    """Read `OLLAMA_HOST` as Ollama does. Scheme, host and port may each be left out."""
    value = value.strip().strip("\"'")
    scheme, has_scheme, rest = value.rpartition("://")
    place, _, path = rest.partition("/")
    if not has_scheme:
        scheme = "https" if value == "ollama.com" else "http"
        if place.count(":") > 1 and "[" not in place:
            place = f"[{place}]"
        if scheme == "http" and not re.search(r":\d*$", place):
            place += f":{OLLAMA_PORT}"
    # The same variable tells the server where to listen, which is often everywhere.
    place = re.sub(r"^(0\.0\.0\.0)?(?=:|$)", "127.0.0.1", place.replace("[::]", "[::1]"))
    return f"{scheme}://{place}/{path}".rstrip("/").removesuffix("/v1") + "/v1"


_AZURE_HOST = re.compile(
    r".+\.((openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)|api\.cognitive\.microsoft\.com)"
)


def provider_at(url: str) -> str | None:
    """Return the hosted preset whose server a request went to. Azure has a host for each user."""
    address = urlsplit(url)
    own = os.environ.get("AZURE_OPENAI_ENDPOINT", "").strip().rstrip("/")
    is_azure = _AZURE_HOST.fullmatch(address.hostname or "") or "/openai/deployments/" in url
    if is_azure or (own and url.startswith(f"{own}/")):
        return "azure"
    hosts = {urlsplit(known.base_url or "").hostname: name for name, known in PRESETS.items()}
    return hosts.get(address.hostname) if address.scheme == "https" else None


# Its compatible API is documented to take these without an error, and to do nothing with them.
_IGNORED_BY_ANTHROPIC = frozenset(
    {
        "no_json_mode",
        "no_files",
        "without_seed",
        "without_user",
        "without_presence_penalty",
        "without_frequency_penalty",
        "without_reasoning_effort",
        "without_logprobs",
        "without_top_logprobs",
    }
)

PRESETS = {
    "openai": Preset(
        base_url="https://api.openai.com/v1",
        key_variable="OPENAI_API_KEY",
        url_variable="OPENAI_BASE_URL",
        api="responses",
        uses_sdk=True,
        quirks=frozenset({"max_completion_tokens"}),
        header_variables={
            "OpenAI-Organization": "OPENAI_ORG_ID",
            "OpenAI-Project": "OPENAI_PROJECT_ID",
        },
    ),
    "azure": Preset(
        base_url=None,
        key_variable="AZURE_OPENAI_API_KEY",
        url_variable="AZURE_OPENAI_ENDPOINT",
        url_path="/openai/v1",
        uses_sdk=True,
        quirks=frozenset({"max_completion_tokens"}),
    ),
    "openrouter": Preset(
        base_url="https://openrouter.ai/api/v1", key_variable="OPENROUTER_API_KEY"
    ),
    "anthropic": Preset(
        base_url="https://api.anthropic.com/v1",
        key_variable="ANTHROPIC_API_KEY",
        url_variable="ANTHROPIC_BASE_URL",
        api="anthropic",
        compatible_path="/v1",
        quirks_by_api={"chat": _IGNORED_BY_ANTHROPIC | {"no_empty_results"}},
        headers={"anthropic-version": "2023-06-01"},  # its list of models asks for it
    ),
    "gemini": Preset(
        base_url="https://generativelanguage.googleapis.com",
        key_variable="GEMINI_API_KEY",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        api="gemini",
        compatible_path="/v1beta/openai",
    ),
    "mistral": Preset(
        base_url="https://api.mistral.ai/v1",
        key_variable="MISTRAL_API_KEY",
        quirks=frozenset(
            {
                "without_stream_options",
                "without_user",
                "without_logprobs",
                "random_seed",
                "alternating_roles",
            }
        ),
        is_also_a_model=True,
    ),
    "groq": Preset(
        base_url="https://api.groq.com/openai/v1",
        key_variable="GROQ_API_KEY",
        quirks=frozenset({"max_completion_tokens", "without_logprobs"}),
    ),
    "deepseek": Preset(
        base_url="https://api.deepseek.com",
        key_variable="DEEPSEEK_API_KEY",
        quirks=frozenset({"no_json_schema", "always_echo_reasoning", "no_null_content"}),
    ),
    "ollama": Preset(
        base_url=f"http://127.0.0.1:{OLLAMA_PORT}/v1",
        key_variable="OLLAMA_API_KEY",
        needs_key=False,
        url_variable="OLLAMA_HOST",
        read_url=_ollama_url,
        quirks=frozenset({"cuts_prompts", _FORMAT_HIDES_TOOLS}),
    ),
    "lmstudio": Preset(
        base_url="http://127.0.0.1:1234/v1",
        key_variable="LM_API_TOKEN",
        needs_key=False,
        quirks=frozenset({"no_json_mode@json_object"}),
    ),
    "vllm": Preset(
        base_url="http://127.0.0.1:8000/v1",
        key_variable="VLLM_API_KEY",
        needs_key=False,
        quirks=frozenset({_FORMAT_HIDES_TOOLS}),
    ),
    "llamacpp": Preset(
        base_url="http://127.0.0.1:8080/v1",
        key_variable="LLAMA_API_KEY",
        needs_key=False,
        quirks=frozenset({"no_text_format"}),  # its Responses API ignores text.format
        quirks_by_api={"anthropic": frozenset({"no_json_mode"})},  # and this one output_config
    ),
}
