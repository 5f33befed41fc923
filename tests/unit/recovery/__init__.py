"""Unit tests of `ravenna.recovery`."""
