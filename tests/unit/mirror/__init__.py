"""Unit tests of `ravenna.mirror`."""
