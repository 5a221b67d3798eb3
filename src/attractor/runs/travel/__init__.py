"""A run whose files come from a git URL, and go with it from worker to worker."""
