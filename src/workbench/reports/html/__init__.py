"""Results and traces as one HTML file each, which runs no script and requests nothing."""
