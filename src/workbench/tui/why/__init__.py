"""The screen that finds the cause of an answer."""
