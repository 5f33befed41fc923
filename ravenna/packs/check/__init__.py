"""Checking a pushed pack, before any of it is stored.

checker        the reference checker, in Python
compiled       the short cut in C, for ordinary small packs
large          checking a pack that is too large for memory
summary        what the later stages of a write are told
known, bases   caches of the oids that are present, and of the contents of likely delta bases
"""
