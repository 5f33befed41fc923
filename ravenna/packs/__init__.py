"""A repository's objects, as packs: how they are checked, stored, cached, read and copied.

A stored pack is one blob with three *parts*: a Git pack, its index, and a *kinds byte* for each object, which
holds the object's type and its rank. A pack counts only while the repository's manifest *lists* it. A *thin*
pack has deltas whose bases are in other packs, and any other is *complete*. During a collection some listed
packs are *condemned*: they can still be read, but a write may rely only on the others, which are *trusted*.
On disk a pack's parts are three files whose paths differ only in their suffix, and share a *stem*.

Start with `ranks` and `stored`. The modules, by job:

    Storing packs
      ranks           the rule that makes thin packs safe
      stored          a pack as a blob: its parts, uploading and downloading
      cache           a replica's disk cache; `descriptors` reads it without blocking
      workspace       a job's own copies of packs, where a cache must not be trusted

    Checking a pushed pack
      check           the reference checker, in Python
      compiled        the short cut in C, for ordinary small packs
      large           checking a pack that is too large for memory
      findings        what the later stages of a write are told
      known, bases    caches of the oids that are present, and of the contents of likely delta bases

    Reading single objects on the event loop
      reader          the interface, which recovers from damage and from packs that are replaced
      locator         from an oid to a pack and an offset
      chains          from an entry to its content, by following deltas
      ranges          a pack's bytes, from memory, the disk cache or the blob store
      meter           the budget of one job
      compiled_reads  the short cuts in C

    Reading many objects, off the event loop
      objects         finding them, and getting the packs that they need
      local           reading packs that are on disk or in memory

    Making packs from others, off the event loop
      table           the entries of several packs, as arrays
      copying         the copy itself, which `verifying` checks
      completing      adding the bases that thin packs lack
      salvage         keeping what is still needed of condemned packs
      pruning         keeping just the objects that a fork needs
      helper          the processes in which long jobs run

    Showing a repository to C git
      views           bare repositories of one version
      completions     the complete packs that stand in for thin ones there

    Large files
      checksums       checking a part of a file before it is sent
      lfs             LFS objects; `lfs_records` and `lfs_search` serve their erasure
"""
