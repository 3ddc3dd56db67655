"""The words by which servers say that an answer is not whole. Gateways pass on each other's."""

from workbench.core.finish_reasons import incomplete

_WORDS = {
    "length": "max_tokens max_output_tokens model_length model_context_window_exceeded "
    "continuation",
    "malformed_call": "malformed_function_call unexpected_tool_call function_call_filter",
    "content_filter": "safety recitation language blocklist prohibited_content spii model_armor "
    "escalation image_safety image_prohibited_content image_recitation pup_limited_disabled "
    "content_filtered guardrail_intervened",
}
_REASONS = {word: reason for reason, words in _WORDS.items() for word in words.split()}


def incomplete_reason(said: str) -> str | None:
    """Return our finish reason, or None if `said` is not known to mean an incomplete answer."""
    word = said.partition(":")[0].lower()  # Gemini's compatible endpoint: `content_filter: SPII`
    return word if incomplete(word) else _REASONS.get(word)
