"""The API: reading, committing and landing with no clone, events, and the console."""
