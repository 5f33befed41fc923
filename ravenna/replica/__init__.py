"""The replica role: it checks pushes and serves reads. Its disk is only a cache.

A replica owns no data. Refs and the list of packs are in Ref-CAS (`ravenna/refcas/`), and the packs in the
blob store, so any replica can serve any repository. Imports point down this list:

    service.py     builds a replica out of the parts below
    api/           the handlers that a frontend calls; `api/git.py` is where a push or a fetch arrives
    scrub.py       clears every cache for a purge
    land/          the queues that rebase changes onto a branch
    hooks/         webhooks, which follow the log
    write/         the pipeline that every write passes
    fetch/         ref advertisements, negotiation, and the sources of packs
    graph/         reading commits and trees, and what a caller may see of them
    state/         the open repositories, and the admission of requests
    interface.py   what a frontend needs to know of a replica for Git's protocol

To follow a push, go on to `write/__init__.py`, and for a fetch to `fetch/__init__.py`.
"""
