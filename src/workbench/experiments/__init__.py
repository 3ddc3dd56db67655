"""Many reruns, scored."""
