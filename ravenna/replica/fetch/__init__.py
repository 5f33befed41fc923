"""Fetches: negotiation, packs that are made in process, prepared views, the response cache, and C git."""
