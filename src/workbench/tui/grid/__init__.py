"""The results grid: cases down, and prompts, models and settings across."""
