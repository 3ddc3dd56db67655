"""The pytest plugin. pytest loads it in every run, so it imports nothing until it is used."""
