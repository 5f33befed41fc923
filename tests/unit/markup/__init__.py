"""Tests of highlighting and Markdown."""
