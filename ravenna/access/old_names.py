"""Tell a caller why a name leads nowhere, without showing a repository that the caller cannot read."""

from ravenna.access import rights
from ravenna.access.caller import Caller
from ravenna.errors import NotFound, RavennaError
from ravenna.refcas import names
from ravenna.refcas.interface import Catalog
from ravenna.refcas.names import NameStatus


async def absence(catalog: Catalog, caller: Caller, status: NameStatus) -> RavennaError:
    """The error for a name that no repository has."""
    name = status.name
    if not (status.former.repository_id and caller.covers(name)):
        return rights.hidden(caller, name)
    advice = []
    if not status.former.new_name:
        cause = "it was deleted"
        advice.append(f"within its retention, `ravenna repo undelete {name}` puts it back")
    elif (now := await names.follow_renames(catalog, status)) and caller.opens_holder_of(now):
        cause = f"it was renamed to {now.name}"
        advice.append("use that name, also in `git remote set-url`")
    else:
        cause = "it was renamed"
        advice.append("ask the admin for its new name, and for a token")
    advice.append(f"to start a new one, {_who_creates(caller, status)} `ravenna repo create {name}`")
    return NotFound(f"repository {name} does not exist: {cause}; {'; '.join(advice)}")


def _who_creates(caller: Caller, status: NameStatus) -> str:
    return "run" if rights.may_create(caller) and caller.opens_holder_of(status) else "have the admin run"
