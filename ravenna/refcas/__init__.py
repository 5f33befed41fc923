"""Ref-CAS: each repository's refs and pack manifest, as an ordered log, and the catalog of names.

CAS is compare-and-swap. A ref update names the oid that it expects, and an append names the head of the log
that it expects. This is the only part of Ravenna that needs agreement, and it never reads a Git object.

Its terms are messages of `records.proto`. A *transaction* is some ref updates, all or nothing, or else one
*change* of something else, such as a rename. A *Commit*, with a capital C, is a request that holds
transactions and the packs that they need; it is no Git commit. A *record* is one append to the log, and holds
one or more Commits. A repository's *version* counts its accepted transactions.

The path of a Commit, in reading order:

    interface       the `RefCas` protocol that the other roles call
    service         its implementation, which finds the repository's sequencer
    sequencer       batches Commits, has them decided, and appends the record
      large_records has those of very many refs decided and applied in a thread
    rules           decides Commits; start here to add a rule
      pending_refs  the rules for ref updates, with `ref_quota`
      changes       the preconditions of all other transactions
      recalled      the rule that shuts a recalled token out
      gates         what the rules ask of a branch that requires checks
      bans          the list of purged objects, which no write may bring back
    journal         one repository's whole log: the tail in the log store, the rest in the `archive`
    logstore        the protocol of a log store, which `sqlite*` and `etcd*` implement
      etcd_*        the connection to etcd, what its errors mean, and compacting its history
    state           the refs, packs and settings that result from applying the records
      refs          its refs, with their indexes
      deleted_refs  where the refs were that tokens with path rules have deleted
      apply_*       what a change, and a step of compaction, does to it
      transactions  what it keeps of an accepted transaction
      landings      its counts of each branch's landings over time
      rates         its counts of the last seconds' pushes and packs
      statuses, queues, idempotency_keys
                    its statuses of commits, its merge queues, and the keys of recent writes

For readers of the log:

    follower        keeps a copy of the state current
    history         past ref changes, and past states
    history_index   finds what one token did, or what happened when, with no scan of the log
    status_text     a status as the API shows it, and `event_text` an event

The catalog, which is a key-value table beside the logs:

    catalog, names  repository names, and how one passes from one repository to another
    queue_markers   which repositories may have entries in a merge queue
    keys            batched reads of keys
    schedule        the compactors' scheduled jobs; `census` adds a daily one for each repository
    installation    ties a log store to its blob store

`rpc` carries `RefCas` between processes, and `transfers` a large state.
"""
