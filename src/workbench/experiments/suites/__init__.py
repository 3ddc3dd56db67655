"""Suites of test cases: their files, expectations, recordings, comparisons and reports."""
