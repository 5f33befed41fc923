"""Unit tests of `ravenna.cli`."""
