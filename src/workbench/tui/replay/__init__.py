"""The replay screen, which steps and plays through a trace."""
