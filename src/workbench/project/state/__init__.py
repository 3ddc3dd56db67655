"""What a project has stored: finding a trace, the editor's history, and erasing both."""
