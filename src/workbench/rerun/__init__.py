"""Running a recorded turn or a case again: the tool policy, and the function that reruns."""
