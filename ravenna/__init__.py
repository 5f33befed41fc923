"""Ravenna: Git storage for fleets of coding agents. `ravenna.client` is the public Python API."""

__version__ = "0.1.0"
