"""The Python clients, against real servers."""
