"""Follow an annotated tag to what it names."""

from ravenna.git.content import tag_target
from ravenna.git.hashes import TAG
from ravenna.packs.reader import ObjectReader


async def peel(oid: bytes, reader: ObjectReader) -> tuple[list[bytes], bytes, int]:
    """The chain of tags that starts at one, and the id and kind of what is at its end."""
    chain, kind = [], TAG
    while kind == TAG:
        chain.append(oid)
        oid = tag_target((await reader.read(oid))[1], reader.format)
        kind = await reader.kind(oid)
    return chain, oid, kind
