"""Unit tests of `ravenna.replica`."""
