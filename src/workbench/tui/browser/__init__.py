"""The trace browser: searching, reading and marking the stored traces."""
