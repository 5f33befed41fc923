"""Read a repository's object graph: revisions, ancestry, trees, file contents, and what the refs reach."""
