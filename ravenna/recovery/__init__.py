"""Checking what is stored."""
