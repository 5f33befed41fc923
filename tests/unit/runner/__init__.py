"""Unit tests of `ravenna.runner`."""
