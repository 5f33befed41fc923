"""A repository as plain files: paths with symlinks, listings, ranges and archives."""
