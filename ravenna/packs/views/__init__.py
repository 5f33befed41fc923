"""Showing a repository to C git, which needs a directory of complete packs.

view          bare repositories of one version
completions   the complete packs that stand in for thin ones there
traced_reads  the check of the pack entries that git has read there
"""
