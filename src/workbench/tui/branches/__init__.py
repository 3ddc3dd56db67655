"""Editing a turn, rerunning it, and comparing its branches."""
