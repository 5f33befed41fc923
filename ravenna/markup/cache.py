"""A cache of rendered text, which gives nothing away to whoever lacks the text itself.

A purge must leave no copy of an object, but it does not reach the processes that serve pages. So each entry
is encrypted with a key that is derived from its source, and the key is not kept. Only a request that has just
been given the source by the API can find the entry and read it. That also keeps repositories apart.
"""

import hashlib
import os

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ravenna.concurrency.lru import LruCache

_NONCE_BYTES = 12


class CacheKey:
    """What finds and opens the entry for one source."""

    def __init__(self, source: bytes) -> None:
        digest = hashlib.sha512(source).digest()
        self.name = digest[:32]
        self.cipher = AESGCM(digest[32:])


class RenderCache:
    """HTML by its source, up to a size. The least recently used is dropped."""

    def __init__(self, bytes_max: int) -> None:
        self._entries: LruCache[bytes, tuple[bytes, bytes]] = LruCache.of_bytes(bytes_max)

    def get(self, key: CacheKey) -> str | None:
        """Return what was kept for a source, if anything."""
        entry = self._entries.get(key.name)
        if entry is None:
            return None
        nonce, encrypted = entry
        return key.cipher.decrypt(nonce, encrypted, None).decode()

    def put(self, key: CacheKey, html: str) -> None:
        """Keep what was rendered from a source."""
        nonce = os.urandom(_NONCE_BYTES)
        encrypted = key.cipher.encrypt(nonce, html.encode(), None)
        self._entries.put(key.name, (nonce, encrypted), len(encrypted))
