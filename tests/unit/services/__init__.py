"""Unit tests of `ravenna.services`."""
