"""The screen of `workbench debug`: another program's calls as they happen, and its holds."""
