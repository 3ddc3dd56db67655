"""Invocations, diffs and results as terminal text, Markdown, JUnit XML and CSV."""
