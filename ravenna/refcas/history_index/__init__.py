"""The history index: what each token did, stored so that it can be read without the rest of the log.

In a fleet every token is active all the time, so each segment of the archive has something of nearly each.
Neither a filter for a segment nor a list of versions would spare a reader any segment. So the index holds
copies of the changes, grouped by who made them, and one token's are one ranged read.

The index is a set of *runs*. Each is one blob that covers a range of versions, and is never changed. Runs are
made only from the archive, by compactors (`compaction/indexing.py`). Nothing lists them but the blob store,
and nothing relies on them: a reader scans the log for whatever no readable run covers.

    runs      the format of a run; building and merging them. Pure.
    plan      which runs to use, build, merge and delete. Pure.
    store     the runs of one repository in the blob store
    search    answers a query from runs and the log together
"""
