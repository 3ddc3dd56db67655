"""A project: its config, what is loaded from it, overrides, and the live conversation."""
