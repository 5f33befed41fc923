"""A repository's objects, as packs: how they are checked, stored, cached, read and copied.

A stored pack is one blob with three *parts*: a Git pack, its index, and a *kinds byte* for each object, which
holds the object's type and its rank. A pack counts only while the repository's manifest *lists* it. A *thin*
pack has deltas whose bases are in other packs, and any other is *complete*. During a collection some listed
packs are *condemned*: they can still be read, but a write may rely only on the others, which are *trusted*.
On disk a pack's parts are three files whose paths differ only in their suffix, and share a *stem*.

Start with `ranks` and `store/stored.py`.

    ranks       the rule that makes thin packs safe
    store/      packs in the blob store, and on local disk
    check/      checking a pushed pack
    read/       reading objects from stored packs
    repack/     making packs from others
    views/      showing a repository to C git
    lfs/        Git LFS objects
    checksums   checking a part of a large file before it is sent
    copies      finding the other repositories that hold an object
    helper      the processes in which long jobs run
"""
