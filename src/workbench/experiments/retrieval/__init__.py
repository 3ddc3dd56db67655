"""Retrieval, measured: labelled questions, their scores, and where each miss was lost."""
