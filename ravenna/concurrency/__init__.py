"""The shared mechanisms for caching, batching, sharing load fairly and running child processes."""
