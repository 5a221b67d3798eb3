"""From DOT text to a checked, typed pipeline. Pure: it is handed a file reader and starts nothing."""
