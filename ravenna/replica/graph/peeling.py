"""Follow an annotated tag to what it names."""

from typing import NamedTuple

from ravenna.git.hashes import TAG
from ravenna.git.links import tag_target
from ravenna.packs.read.reader import ObjectReader


class PeeledTag(NamedTuple):
    """The first object that is not a tag in a chain of tags, and the way to it."""

    tags: list[bytes]  # outermost first
    oid: bytes
    object_type: int


async def peel(oid: bytes, reader: ObjectReader) -> PeeledTag:
    """Follow a tag object, and any tags that it leads to. The caller knows `oid` to be a tag."""
    tags = []
    object_type = TAG
    while object_type == TAG:
        tags.append(oid)
        _, content = await reader.read(oid)
        oid = tag_target(content, reader.format)
        object_type = await reader.object_type(oid)
    return PeeledTag(tags, oid, object_type)
