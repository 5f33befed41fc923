"""Checking, moving and restoring what is stored."""
