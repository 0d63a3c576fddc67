"""One module a format of arrays. Each lists what a file holds; `choice` picks from the list."""
