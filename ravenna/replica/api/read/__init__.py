"""Read a repository with no clone."""
