"""Backups of a running installation.

A backup is a blob store with copies of the installation's blobs, and one *manifest*. That names the blobs and
the version of each repository, and holds the catalog. Blobs never change, so a run adds the new ones, then
replaces the manifest, and only then deletes what the new manifest does not name. Wherever a run is cut off,
the stored manifest describes a whole backup.

Nothing is locked in the installation. Each repository is copied at one archived version, and if a collection
takes something of that version first, at a newer one.

    destination.py  a backup's store: whose it is, its manifest, and the lease of the run that writes it
    repository.py   copies one repository, and verifies each blob
    lfs.py          which LFS objects are copied, and their records after a restore
    catalog.py      the catalog that goes with the copied repositories. Pure.
    run.py          `ravenna backup`
    restoring.py    makes an installation of a backup
"""
