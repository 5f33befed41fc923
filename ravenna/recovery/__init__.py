"""An operator's commands for checking, moving and recovering what is stored.

An *installation* is one log store and one blob store, which share an id so that neither is used with a
stranger. Each repository's log is archived to the blob store, as checkpoints and segments of records. So the
blob store alone is a whole, slightly older copy of every repository.

    fsck.py      `ravenna fsck`: checks one repository
    objects.py   the part of fsck that reads packs
    pointers.py  the part that finds the LFS pointers at the refs, and those with no object
    archived.py  reads a repository's state from the blob store alone
    export.py    `ravenna export`: writes a bare Git repository from that
    adoption.py  the steps that start a new installation, for the next two
    restore.py   `ravenna restore`: rebuilds a lost log store from the blob store
    restore_lease.py  lets one restore at a time work on a bucket
    missing_packs.py  finds packs that a log names and the blob store lacks, for a restore and a start
    completeness.py   finds all else that a repository lacks, for the same two
    backup/      `ravenna backup`, and the restore of what it wrote
    move.py      `ravenna move`: copies an installation to other stores
    upgrade.py   fills in, once, what the catalog of older storage formats lacks
"""
