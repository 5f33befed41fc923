"""Pushes and fetches, by stock git and by hand-made requests."""
