"""Unit tests of `ravenna.concurrency`."""
