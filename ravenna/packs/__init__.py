"""Stored packs: their blobs, the disk cache, finding objects in them, views for C git, and the
examination of a pack before it is stored."""
