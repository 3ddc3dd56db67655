"""Traces in other forms: OpenTelemetry spans, live or afterwards, and Markdown."""
