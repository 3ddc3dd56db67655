"""The proxy of `record` and `debug`: it traces a program's calls, holds them, or replays them."""
