"""Unit tests of `ravenna.refcas`."""
