"""What a command does to its own process: standard streams and signals. The library does none."""
