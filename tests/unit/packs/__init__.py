"""Unit tests of `ravenna.packs`."""
