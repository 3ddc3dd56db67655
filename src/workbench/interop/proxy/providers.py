"""The providers whose clients `record` redirects, and the variables that those clients read."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Provider:
    name: str
    address_variables: tuple[str, ...]
    """Its own SDK's spelling, then those of other clients."""
    key_variables: tuple[str, ...]
    key_form: str
    """A pattern for how its keys begin."""
    url: str
    """Empty if each customer has an address of their own."""
    apis: tuple[str, ...]
    """The protocols that its own SDK speaks."""
    version: str = ""
    """What its clients expect the address to end in. Most add the version themselves."""


OPENAI = Provider(
    name="OpenAI",
    address_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    key_variables=("OPENAI_API_KEY",),
    key_form=r"sk-(?!or-|ant-)|ek_",
    url="https://api.openai.com/v1",
    apis=("chat", "responses"),
    version="/v1",
)
AZURE = Provider(
    name="Azure",
    address_variables=("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"),
    key_variables=("AZURE_OPENAI_API_KEY", "AZURE_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
    key_form="",
    url="",
    apis=OPENAI.apis,
)
PROVIDERS = (
    OPENAI,
    AZURE,
    Provider(
        name="Anthropic",
        address_variables=("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        key_form=r"sk-ant-",
        url="https://api.anthropic.com/v1",
        apis=("anthropic",),
    ),
    Provider(
        name="Google",
        address_variables=("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        key_form=r"AIza",
        url="https://generativelanguage.googleapis.com/v1beta",  # LiteLLM adds no version
        apis=("gemini",),
    ),
)
_IN_LITELLM = (
    "AZURE_AI CEREBRAS COHERE DEEPSEEK FIREWORKS GROQ HOSTED_VLLM LITELLM_PROXY LM_STUDIO MISTRAL "
    "OPENROUTER PERPLEXITY TOGETHER_AI VERTEXAI XAI"
)
OFFLINE_VARIABLES = (
    "OLLAMA_HOST",
    "OLLAMA_API_BASE",
    "OLLAMA_BASE_URL",
    "GOOGLE_VERTEX_BASE_URL",
    "ANTHROPIC_VERTEX_BASE_URL",
    "ANTHROPIC_BEDROCK_BASE_URL",
    "AWS_BEDROCK_BASE_URL",
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    "GROQ_BASE_URL",
    *(f"{name}_API_BASE" for name in _IN_LITELLM.split()),
)
"""The addresses of servers that are not recorded, and that a replay must not reach either."""


def provider_of(address_variable: str) -> Provider:
    return next(each for each in PROVIDERS if address_variable in each.address_variables)
