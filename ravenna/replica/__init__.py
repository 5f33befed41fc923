"""The replica role: it checks pushes and serves reads, and its disk is only a cache."""
