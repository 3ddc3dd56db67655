"""Steps and figures put into words, once, as plain data that every front end draws."""
