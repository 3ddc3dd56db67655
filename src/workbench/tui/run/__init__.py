"""The screen of `workbench run`."""
