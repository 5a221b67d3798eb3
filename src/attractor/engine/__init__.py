"""The one walker, with routing, limits and a handler for each kind of stage."""
