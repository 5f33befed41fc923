"""Limits on what a push may bring, and on how it is checked and written."""

from dataclasses import dataclass

from ravenna.units import GIB, KIB, MIB


@dataclass(frozen=True)
class PushLimits:
    """What one push may bring."""

    # The pack as it is sent. A larger one is refused.
    pack_bytes_max: int = 16 * GIB
    # The objects in the pack. One with more is refused.
    pack_objects_max: int = 12_000_000
    # One blob, inflated. A push with a larger one is refused.
    file_bytes_max: int = 8 * GIB
    # One commit, tree or tag, inflated. A push with a larger one is refused.
    metadata_object_bytes_max: int = 64 * MIB
    # A delta's base, and its result. Larger is refused. Git makes no delta of a file over 512 MiB.
    delta_object_bytes_max: int = 512 * MIB
    # A delta's result may be the free bytes, plus this many times its base and the delta together. Larger is
    # refused. Git makes no delta that more than doubles its base.
    delta_growth_max: int = 8
    delta_growth_free_bytes: int = 8 * MIB
    # A chain of deltas within the pack. A longer one is refused. This is git's own maximum.
    delta_depth_max: int = 4095
    # The bases that are in memory at once while deltas are applied. A pack that needs more is refused.
    delta_bases_held_bytes_max: int = 2 * GIB
    # All of the pack's objects, inflated, may be the free bytes plus the ratio times the pack's size. A pack
    # that inflates further is refused.
    inflated_free_bytes: int = 8 * GIB
    inflated_ratio_max: int = 1000
    # The objects that the pack links to and does not hold. A pack with more is refused.
    outside_links_max: int = 1_000_000
    # The flawed objects that one repository may accept by their ids, and so that one pack may hold.
    accepted_objects_max: int = 1000
    # How deeply trees nest, however many pushes built them. Deeper is refused. This is git's own maximum.
    tree_depth_max: int = 2048
    # The stored trees that are read to measure that nesting for one push. A push that needs more is refused.
    nesting_directories_max: int = 2_000_000
    # A chain of annotated tags. A longer one is refused.
    tag_depth_max: int = 64
    # The commits walked to show that a push's updates are fast-forwards, beyond a few for each that it
    # brings. Past it, an update of a protected ref that is not yet shown to be one is refused.
    ancestry_steps_max: int = 100_000
    # The ref updates of one push, and the size of their commands. A push with more is refused.
    push_refs_max: int = 100_000
    push_commands_bytes_max: int = 32 * MIB
    # The number of push options, and their total size. A push with more is refused.
    push_options_max: int = 100
    push_options_bytes_max: int = 64 * KIB


@dataclass(frozen=True)
class CheckLimits:
    """Where a pack is checked: on the event loop (inline), else in a thread (memory), else in a helper."""

    # A pack's size, its objects, and their inflated size with their bases. Past any of these, it is checked
    # in a thread, so that it does not hold up the event loop.
    inline_pack_bytes_max: int = 128 * KIB
    inline_objects_max: int = 256
    inline_inflated_bytes_max: int = 1 * MIB
    # The same three. Past any of these, the pack goes to a file, and a helper process checks it.
    memory_pack_bytes_max: int = 1 * MIB
    memory_objects_max: int = 2048
    memory_inflated_bytes_max: int = 16 * MIB


@dataclass(frozen=True)
class WriteLimits:
    """How writes are gathered into batches, and what a replica remembers in order to check them."""

    # The large pushes that are arriving or waiting in files. Another is told to try again.
    spooled_pushes_max: int = 128
    # When a replica reads packs' indexes, it remembers the objects of this many of the newest, if each has no
    # more objects than this. Links to other objects are looked up when a push needs them.
    learned_packs_max: int = 16
    learned_pack_objects_max: int = 4096
    # How many of a large pack's oids are screened for collisions at a time. More take further rounds.
    compared_objects_max: int = 32_768
    # The contents of objects that were recently written or used as delta bases. One that has been dropped to
    # make room is read from its pack again.
    base_cache_bytes_max: int = 192 * MIB
    # The oids that a replica remembers to be present. One that has been dropped is looked up again.
    known_objects_max: int = 200_000
    # The packs and the ref updates in one batch. Once it has reached either, further writes wait for the
    # next.
    batch_bytes_max: int = 8 * MIB
    batch_refs_max: int = 4096
    # The writes that wait for a batch of one repository. Another is told to try again.
    queued_pushes_max: int = 16_384
