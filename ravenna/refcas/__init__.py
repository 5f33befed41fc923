"""Ref-CAS: each repository's refs and pack manifest, as an ordered log, and the catalog of names."""
