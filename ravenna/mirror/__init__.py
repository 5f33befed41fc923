"""Syncs with upstreams. They run in the command's process, and reach a server as any client does."""
