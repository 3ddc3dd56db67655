"""Reading and writing files and databases, with errors that name the place and the fix."""
