"""Making a project's tools, prompts and assistants from its config and its files."""
