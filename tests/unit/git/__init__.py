"""Unit tests of `ravenna.git`."""
