"""The one front door: starting, resuming and looking at runs. The CLI and the Python API both use it."""
