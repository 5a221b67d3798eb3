"""One handler for each kind of stage. A handler takes a step and gives an outcome."""
