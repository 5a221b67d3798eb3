"""Where work happens: files, commands and git."""
