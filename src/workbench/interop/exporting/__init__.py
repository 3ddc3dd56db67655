"""Traces as OpenTelemetry spans, live or afterwards."""
