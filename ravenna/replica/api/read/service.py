"""The Contents service of the public API: refs, trees, files, history and searches, with no clone."""

from ravenna.replica.api.read.branch_calls import BranchCalls
from ravenna.replica.api.read.commit_calls import CommitCalls
from ravenna.replica.api.read.file_calls import FileCalls
from ravenna.replica.api.read.ref_calls import RefCalls


class ContentsService(RefCalls, BranchCalls, FileCalls, CommitCalls):
    """Implements the Contents service of `contents.proto`, with one method for each call."""
