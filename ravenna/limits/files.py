"""Limits on files and archives over HTTP, and on Git LFS."""

from dataclasses import dataclass

from ravenna.units import GIB, KIB, MIB


@dataclass(frozen=True)
class LfsLimits:
    """Git LFS."""

    # One object. A larger one is refused.
    lfs_object_bytes_max: int = 32 * GIB
    # The objects in one batch request. A request with more is refused.
    lfs_batch_objects_max: int = 1000
    # The uploads, and the downloads, that one frontend runs at once. Others wait for a slot.
    lfs_uploads_max: int = 32
    lfs_downloads_max: int = 64
    # That wait, for Git LFS, which hangs up after 30 silent seconds. Then it is told to try again.
    lfs_slot_wait_seconds: float = 20.0
    # When it is to try again. It does so eight times, so it keeps trying for about seven minutes. Before
    # 3.7 it ignores this and comes back within 10 s, which makes about four.
    lfs_retry_seconds: int = 30
    # How long a count of a repository's LFS bytes serves for its quota. After that they are counted again.
    lfs_usage_trust_seconds: float = 30.0
    # The time for a push to follow its uploads, however short the retention. After that, an object that
    # nothing points to may be erased.
    lfs_grace_seconds: float = 43200.0
    # How long the note of an upload is kept, which must be longer than it takes to copy the data folder.
    lfs_note_seconds: float = 7 * 86400.0
    # How often older notes are deleted.
    lfs_note_sweep_seconds: float = 3600.0
    # How long a signed download URL works. After that the store refuses it. 0 turns them off (--no-presign).
    signed_url_seconds: int = 600


@dataclass(frozen=True)
class ChecksumLimits:
    """The checked reads of large files."""

    # A file that is read whole and checked before it is sent. A larger one is checked block by block.
    checked_whole_bytes_max: int = 2 * MIB
    # A Git file this large gets its block checksums when it is pushed, and a smaller one at its first read.
    checksums_on_push_bytes_min: int = 8 * MIB
    # The files whose checksums are being made at once. Others wait for a slot.
    checksum_jobs_max: int = 4
    # The checksums that are kept in memory. The least recently used are dropped.
    checksum_memory_bytes_max: int = 32 * MIB


@dataclass(frozen=True)
class FileLimits:
    """Files, listings and archives over HTTP."""

    # A file whose content a replica sends along with its description. A larger one is streamed separately.
    inline_file_bytes_max: int = 256 * KIB
    # A text file is read to see whether it is UTF-8 only if it is smaller than this. Others get no charset.
    charset_checked_below_bytes: int = 8 * MIB
    # The cache of directories that have been read. The least recently used are dropped.
    directory_memory_bytes_max: int = 128 * MIB
    # The symlinks on the way to one file, as in Linux. More are reported as a loop.
    symlinks_max: int = 40
    # One archive's entries, their content, and all their paths, which a zip keeps in memory. An archive that
    # would pass any of these is refused.
    archive_entries_max: int = 500_000
    archive_bytes_max: int = 16 * GIB
    archive_path_bytes_max: int = 64 * MIB
    # A file of an archive whose attributes change its content, which is done in memory. An archive with a
    # larger one is refused.
    converted_file_bytes_max: int = 32 * MIB
    # The different placeholders of export-subst in one archive, each of which is a run of git, and all that
    # they expand to. An archive with more is refused.
    placeholders_max: int = 100
    expansions_bytes_max: int = 4 * MIB
    # The archives that one replica makes at once. Others wait for a slot.
    archives_max: int = 4
