"""The HTTP server: a thin face on `runs`."""
