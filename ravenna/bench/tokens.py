"""Give each agent a token that may write only its own branch, as a fleet on Ravenna would have."""

from collections.abc import Sequence

from ravenna.bench.connection import Connection
from ravenna.client import Client, TokenSpec
from ravenna.runtime import in_batches

_TOKENS_PER_CALL = 5000


def create_scoped_tokens(url: str, refs: Sequence[str], ttl_seconds: int) -> list[str]:
    """Make a token for each ref, with the URL's login. They are never shown or saved, and they expire."""
    connection = Connection(url)
    repository = connection.path.strip("/").removesuffix(".git")
    specs = [
        TokenSpec(repositories=[repository], write=True, refs=[ref], ttl_seconds=ttl_seconds) for ref in refs
    ]
    tokens = []
    with Client(connection.origin, connection.password) as client:
        for batch in in_batches(specs, _TOKENS_PER_CALL):
            tokens += [made.token for made in client.create_tokens(batch)]
    return tokens
