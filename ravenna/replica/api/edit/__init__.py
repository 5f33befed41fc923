"""Change a repository with no clone."""
