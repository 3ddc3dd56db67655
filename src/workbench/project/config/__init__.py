"""Where workbench.toml is, its tables, how they are read, and the starter project."""
