"""Other programs: the recording proxy, import, export and telemetry."""
