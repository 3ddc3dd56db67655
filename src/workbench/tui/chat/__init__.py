"""The chat screen, with its editor, commands and pickers."""
