"""What an open project keeps imported or running: its code, tools, MCP servers and telemetry."""
