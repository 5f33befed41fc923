"""The parts of the Python client that need no server."""
