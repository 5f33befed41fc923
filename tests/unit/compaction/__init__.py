"""Unit tests of `ravenna.compaction`."""
