"""The transcript, timeline and panes as one widget, for any screen that shows turns."""
