"""The write pipeline: the stages that every write passes, whether it is a push, an API call or a landing.

A push arrives at `replica/api/push.py`, which parses it, gives it to `Pipeline.run`, and reports the
result. Each stage makes a frozen value from the one before, and none calls an earlier one.

    parse.py       request body           -> commands and a pack, which make a WriteRequest (request.py)
    authorize.py   WriteRequest, state    -> Updates      the commands that may go ahead, and each refusal
    check.py       pack, delta bases      -> CheckedPack  its objects, and the links that leave it
    connect.py     CheckedPack, manifest  -> Connected    all that the pack and the refs link to is stored
    commit.py      Writes                 -> outcomes     many writes as one pack, upload and log record
    report.py      WriteResult            -> response     a line for each ref

Start with `pipeline.py`. It runs the four stages in the middle, and has the one loop that retries. The
other modules each help one stage:

    parse     spool.py        writes a large pack to a file
              quotas.py       bounds the rate and the size of pushes
    check     checked.py      CheckedPack, and the form in which each entry is stored
              base_finder.py  supplies the stored objects on which deltas rest
    connect   ancestry.py     proves that a protected ref moves by a fast-forward
              flaws.py        refuses flawed objects that the admin has not accepted
              nesting.py      bounds the depth of directories over many pushes
              banned.py       refuses the objects that have been purged
              forward.py      copies needed objects out of the packs that a collection has condemned
              erased_lfs.py   refuses pointers to LFS objects that have been erased
              path_rules/     refuses changes outside a token's paths
    commit    batch.py        joins writes into one pack and one Commit
              stored_ids.py   tells which pushed oids may be stored already
              collisions.py   compares those objects with the stored ones
              idempotency.py  recognizes an API call that is a retry

`many_refs.py` keeps a write of thousands of refs off the event loop.
`first_format.py` lets the first push choose the object format of a repository that Git LFS has created.

Ref-CAS (`ravenna/refcas/`) is the ordered log of a repository's refs and of its manifest, the list of its
packs. A Commit, with a capital, is one request to it, and not a Git commit. To add a rule about refs, see
`refcas/rules.py`.
"""
