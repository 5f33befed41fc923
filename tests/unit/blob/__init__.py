"""Unit tests of `ravenna.blob`."""
