"""The server that runs on a board. It needs only the base install and the `board` extra."""
