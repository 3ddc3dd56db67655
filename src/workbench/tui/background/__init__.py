"""Slow work kept off the screen's loop: the project, invocations, and their events."""
