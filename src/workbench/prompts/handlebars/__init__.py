"""The `handlebars` format: one parser, and a renderer that keeps values apart from the text."""
