"""Tell a caller why a name leads nowhere, without showing a repository that the caller cannot read."""

from ravenna.access import rights
from ravenna.access.caller import Caller
from ravenna.errors import NotFound, RavennaError
from ravenna.refcas import names
from ravenna.refcas.interface import Catalog
from ravenna.refcas.names import NameStatus


async def missing_repository_error(catalog: Catalog, caller: Caller, status: NameStatus) -> RavennaError:
    """Make the error for a name that no repository has, with advice if one had it before."""
    name = status.name
    if not (status.former.repository_id and caller.covers(name)):
        return rights.hidden_repository_error(caller, name)

    if status.former.new_name:
        current = await names.follow_renames(catalog, status)
        if current and caller.covers_holder_of(current):
            cause = f"it was renamed to {current.name}"
            advice = "use that name, also in `git remote set-url`"
        else:
            cause = "it was renamed"
            advice = "ask the admin for its new name, and for a token"
    else:
        cause = "it was deleted"
        advice = f"within its retention, `ravenna repo undelete {name}` puts it back"

    may_create = rights.may_create(caller) and caller.covers_holder_of(status)
    run = "run" if may_create else "have the admin run"
    return NotFound(
        f"repository {name} does not exist: {cause}; {advice}; "
        f"to start a new one, {run} `ravenna repo create {name}`"
    )
