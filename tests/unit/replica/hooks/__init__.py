"""Tests of the pure parts of webhooks."""
