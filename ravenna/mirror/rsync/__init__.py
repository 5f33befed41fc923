"""Mirror an rsync upstream, with each sync a commit."""
