"""Showing a repository to C git, which needs a directory of complete packs.

view          bare repositories of one version
completions   the complete packs that stand in for thin ones there
trace         the record of what git has read there
traced_reads  the check of those pack entries
"""
