"""Limits on the ref log, and on the calls of etcd and the blob store."""

from dataclasses import dataclass

from ravenna.units import KIB, MIB


@dataclass(frozen=True)
class RefCasLimits:
    """The sequencers, and the archive of their logs."""

    # How long a check of the log's head waits if it would follow another at once, so that more share it.
    check_gather_seconds: float = 0.008
    # The Commits that wait for one sequencer. Another is told to try again.
    queued_commits_max: int = 4096
    # The transactions in one record. Once it has that many, further Commits wait for the next.
    record_transactions_max: int = 4096
    # The tries of an append or a catalog update that loses races. Then the request is told to try again.
    append_attempts_max: int = 16
    # How often a Commit with an unknown outcome is sent, and the time for all tries. Past either, the writer
    # is told that the outcome is unknown.
    commit_tries_max: int = 6
    commit_seconds: float = 15.0
    # That time is longer by this for each ref that the Commit updates.
    commit_seconds_per_ref: float = 0.0005
    # How often a job starts over because the epoch or the packs have changed under it. Then it fails.
    fence_retries_max: int = 32
    # The newest records that a sequencer keeps in memory. Older ones are read from the log or its archive.
    recent_records_bytes_max: int = 2 * MIB
    # How far back a sequencer looks for a Commit that is sent again. An older one's outcome is unknown.
    lookback_versions_max: int = 1_000_000
    # Between two rounds of copying the logs' tails to the blob store.
    archive_interval_seconds: float = 15.0
    # How often SQLite's write-ahead log is emptied, and with it the last copies of trimmed records.
    empty_wal_seconds: float = 3600.0
    # The records that are read or archived as one segment. The rest go in the next.
    segment_bytes_max: int = 8 * MIB
    # A checkpoint is written after this many segments, or once the records since the last one are larger than
    # that one, and have at least these bytes.
    checkpoint_segments_max: int = 64
    checkpoint_after_bytes_min: int = 256 * KIB
    # A state goes to another process in pieces of about this size.
    transfer_piece_bytes: int = 1 * MIB
    # The states of which further pieces wait to be asked for. Another is told to try again.
    transfers_max: int = 256
    # How long such pieces wait. After that they are dropped, and their reader must start again.
    transfer_idle_seconds: float = 30.0


@dataclass(frozen=True)
class StoreLimits:
    """etcd and the blob store. A timeout bounds a call with its retries, or a transfer that stands still."""

    # One call of etcd. After that it fails, as unavailable or with an unknown outcome.
    etcd_seconds: float = 5.0
    # How long etcd keeps old revisions. Older ones are compacted away.
    etcd_history_seconds: float = 60.0
    # One call of a cloud blob store, for each piece that it moves. After that it fails. The time starts again
    # once, after a try that hangs.
    blob_seconds: float = 10.0
