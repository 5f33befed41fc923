"""Syncs with another Git server, in both directions."""
