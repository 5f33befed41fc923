"""Reading objects from stored packs.

Single objects are read on the event loop:

    reader           the interface, which recovers from damage and from packs that are replaced
    locator          from an oid to a pack and an offset
    chains           from an entry to its content, by following deltas
    ranges           a pack's bytes, from memory, the disk cache or the blob store
    block_crcs       the checksums with which a block of a cached pack is checked alone
    meter            the budget of one job
    compiled_reads   the short cuts in C

Many objects at once are read off the loop:

    bulk             finding them, and getting the packs that they need
    local            reading packs that are on disk or in memory
"""
