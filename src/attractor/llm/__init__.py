"""One client for every model provider. It knows nothing of agents or pipelines."""
