"""Git's own formats and protocols. Only `process`, `child` and `bare` start programs or create files."""
