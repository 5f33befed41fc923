"""Write the one commit that stands for a whole series. Pure."""

from collections.abc import Mapping

from ravenna.git.commits import CommitText, Person
from ravenna.git.links import Commit

_JOINED_BYTES_MAX = 60_000  # of a message that is made of the originals'


def parents_first(head: bytes, commits: Mapping[bytes, Commit]) -> list[bytes]:
    """Order a series so that each commit follows its parents. The head is last."""
    ordered: dict[bytes, None] = {}
    pending = [head]
    while pending:
        waiting = [oid for oid in commits[pending[-1]].parents if oid in commits and oid not in ordered]
        if waiting:
            pending.append(waiting[0])
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def squashed_text(originals: Mapping[bytes, CommitText], message: bytes) -> CommitText:
    """Return the author, the claims and the message of a squash of these commits, given parents first.

    Merges only bring the work of others, so they count for neither the author nor the message.
    """
    texts = list(originals.values())
    own = [text for text in texts if sum(key == b"parent" for key, _ in text.fields) == 1] or texts
    # It is the last commit that gets amended, and the audit knows an amend by its author and time.
    author = own[-1].field(b"author")
    text = CommitText([(b"author", author)], message or _joined_message(own, Person.parse(author)))
    return text.with_landed_from(*originals)


def _joined_message(texts: list[CommitText], author: Person) -> bytes:
    """Join the messages, and name the other authors in trailers."""
    messages = (text.message.strip(b"\n")[:_JOINED_BYTES_MAX] for text in texts)
    joined = b"\n\n".join(message for message in messages if message)
    if len(joined) > _JOINED_BYTES_MAX:
        joined = joined[:_JOINED_BYTES_MAX].decode(errors="ignore").encode()
    identities = dict.fromkeys(Person.parse(text.field(b"author")).identity for text in texts)
    trailers = b"".join(b"\nCo-authored-by: %s>" % other for other in identities if other != author.identity)
    return joined + b"\n" + (trailers + b"\n" if trailers else b"")
