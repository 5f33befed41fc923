"""Let the first push choose the object format of a repository that Git LFS has created.

Git LFS uploads before git pushes, and does not say which hash the pusher's repository uses. So the repository
that it creates has SHA-1 only provisionally.
"""

from functools import partial

from ravenna.proto import records_pb2 as pb
from ravenna.refcas.interface import RefCas, change_commit, until_definite
from ravenna.replica.state.repository import Repository
from ravenna.replica.write.authorize import authorize
from ravenna.replica.write.request import WriteRequest
from ravenna.runtime import Runtime


async def choose_format(
    request: WriteRequest, repository: Repository, refcas: RefCas, runtime: Runtime
) -> None:
    """Give an unused repository the format of a push that is allowed to write to it.

    Another write may get there first, and then nothing changes. So look at the format again afterwards.
    """
    if not authorize(request, repository.state).allowed:
        return
    transaction = pb.Transaction(choose_format=request.format.name)
    caller = request.caller
    commit = change_commit(repository.state, transaction, caller.name, runtime, caller.token)
    await until_definite(partial(refcas.commit, repository.id, commit), runtime.limits)
    await repository.refresh()
