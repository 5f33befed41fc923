"""Unit tests of `ravenna.access`."""
