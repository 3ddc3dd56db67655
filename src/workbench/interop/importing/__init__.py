"""Other programs' model calls as traces: from OpenAI JSON, message lists and OTLP spans."""
