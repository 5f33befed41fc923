"""Limits on watching refs, and on webhooks."""

from dataclasses import dataclass

from ravenna.units import KIB, MIB


@dataclass(frozen=True)
class EventLimits:
    """Watching refs, and reading their history."""

    # How long a wait for new records lasts. Then the log is checked, since another sequencer may have
    # appended.
    log_wait_seconds: float = 1.0
    # The recent changes of a repository that are kept for its subscribers. A subscriber that is further
    # behind reads the log.
    feed_bytes_max: int = 1 * MIB
    # The pause between two reads of new changes is the first of these, or the second for each subscriber if
    # that is more. Changes that come meanwhile go out together.
    feed_pause_seconds: float = 0.01
    feed_pause_seconds_per_subscriber: float = 0.0005
    # The cache of old events, for all subscribers that are catching up. The least recently used are dropped.
    backlog_bytes_max: int = 128 * MIB
    # The events in one message. The rest come in further messages.
    batch_events_max: int = 1000
    # The versions scanned for one page of history. Past it the page ends, however short it is.
    history_versions_max: int = 250_000
    # The history index is extended once so many versions are not in it. Fewer are quick to scan.
    indexed_versions_min: int = 1024
    # Runs of the index are merged up to this size.
    index_run_bytes_max: int = 4 * MIB


@dataclass(frozen=True)
class HookLimits:
    """Webhooks."""

    # The hooks of one repository. Another is refused.
    hooks_max: int = 20
    # One try to deliver, from resolving the name to the end of the response. After that it has failed.
    delivery_seconds: float = 10.0
    # What is read of a response. After more, the connection is closed.
    receiver_response_bytes_max: int = 64 * KIB
    # The pause after a failed try. It doubles with each, up to the second number.
    retry_first_seconds: float = 0.5
    retry_seconds_max: float = 60.0
    # The commits in one delivery, the message of one, and all their messages and paths. More is left out.
    delivery_commits_max: int = 256
    delivery_message_bytes_max: int = 64 * KIB
    delivery_text_bytes_max: int = 512 * KIB
    # The moves whose commits a replica reads at once. Others wait for a slot.
    moves_described_max: int = 16
    # How often a replica looks for hooks that are due, and how often a busy hook saves its position.
    hook_poll_seconds: float = 0.5
    hook_save_seconds: float = 1.0
    # How long a hook follows a log in which nothing happens. Then it is left to the polling.
    hook_idle_seconds: float = 30.0
    # How long the hooks of a replica that has died wait for another. It must be well over `delivery_seconds`.
    hook_lease_seconds: float = 20.0
