"""The prompt lab without its screen: a prompt being edited, its inputs, and its preview."""
