"""A coding agent: a model, tools and a workspace in a loop. It knows nothing of pipelines."""
