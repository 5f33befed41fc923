"""Tests of real servers in their own processes, grouped by subject."""
