"""Where packs are kept: in the blob store, and in copies on local disk.

stored        a pack as a blob: its parts, uploading and downloading
disk_cache    a replica's disk cache; `descriptors` reads it without blocking
scratch       its folder for files that are not cached, but under way
rot           finding cached files whose bytes have changed unseen
file_stamps   telling by `stat` whether a cached file is still the one that was checked
index_rows    the same for the part of a large index that a search reads
checked       running a job on cached indexes, between two such checks
workspace     a job's own copies of packs, where a cache must not be trusted
"""
