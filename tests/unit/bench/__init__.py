"""Unit tests of `ravenna.bench`."""
