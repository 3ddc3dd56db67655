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
PROVIDERS = (
    OPENAI,
    Provider(
        name="Anthropic",
        address_variables=("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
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


def provider_of(address_variable: str) -> Provider:
    return next(each for each in PROVIDERS if address_variable in each.address_variables)
