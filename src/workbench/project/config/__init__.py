"""The tables of workbench.toml, and how they are read."""
