"""Tests that run in their own process, laid out like the package. They may run git, but no server."""
