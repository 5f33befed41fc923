"""Git's own formats and protocols. Only `process` does I/O; the rest takes bytes and gives bytes."""
