"""The bodies and headers of deliveries: GitHub's, and the signature of Standard Webhooks. Pure."""

import hashlib
import hmac
import uuid
import zlib
from base64 import b64decode, b64encode
from typing import NamedTuple

import msgspec

from ravenna import __version__
from ravenna.git.commits import Person
from ravenna.git.refnames import BRANCHES
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text
from ravenna.refcas.history import RefChange
from ravenna.replica.hooks.commits import PushedCommit, PushedCommits
from ravenna.runtime import time_text

SECRET_BYTES = 32

_SECRET_PREFIX = "whsec_"


class Delivery(NamedTuple):
    """One message for a receiver."""

    id: str  # the same on every try, from any node
    event: str
    body: bytes


def secret_text(key: bytes) -> str:
    """Spell random bytes as a hook's secret."""
    return _SECRET_PREFIX + b64encode(key).decode()


def headers(delivery: Delivery, secret: str, now_seconds: int) -> dict[str, str]:
    """Return the headers for one try. Receivers refuse an old timestamp, so each try is signed afresh."""
    # For GitHub's signatures the key is the secret's text. For the standard one, it is what the text encodes.
    text_key = secret.encode()
    decoded_key = b64decode(secret.removeprefix(_SECRET_PREFIX))
    signed = f"{delivery.id}.{now_seconds}.".encode() + delivery.body
    return {
        "Content-Type": "application/json",  # Buildbot refuses it with a charset.
        "User-Agent": f"Ravenna/{__version__}",
        "X-GitHub-Event": delivery.event,
        "X-GitHub-Delivery": delivery.id,
        "X-Hub-Signature": "sha1=" + hmac.digest(text_key, delivery.body, "sha1").hex(),
        "X-Hub-Signature-256": "sha256=" + hmac.digest(text_key, delivery.body, "sha256").hex(),
        "webhook-id": delivery.id,
        "webhook-timestamp": str(now_seconds),
        "webhook-signature": "v1," + b64encode(hmac.digest(decoded_key, signed, "sha256")).decode(),
    }


def ping(hook: pb.Hook, header: pb.Header, occasion: str, **fields: object) -> Delivery:
    """Make a delivery that reports no move. Its id follows from `occasion`."""
    body = {"zen": "Ravenna can reach you.", "repository": _repository(hook, header), **fields}
    return Delivery(_delivery_id(hook, occasion.encode()), "ping", msgspec.json.encode(body))


def push(hook: pb.Hook, header: pb.Header, change: RefChange, pushed: PushedCommits) -> Delivery:
    """Make the delivery for one move of one ref."""
    no_oid = bytes(len(change.old or change.new))
    before = (change.old or no_oid).hex()
    after = (change.new or no_oid).hex()
    url = f"{hook.server_url}/{header.name}"
    origin = change.origin or pb.Origin()
    actor = Person.of_actor(origin.actor, change.time_ms)
    body = {
        "ref": to_text(change.ref),
        "before": before,
        "after": after,
        "created": not change.old,
        "deleted": not change.new,
        "forced": pushed.forced,
        "base_ref": None,
        "compare": f"{url}/compare/{before}...{after}",
        "commits": [_commit(commit, url, change.time_ms) for commit in pushed.commits],
        "head_commit": _commit(pushed.head, url, change.time_ms) if pushed.head else None,
        "repository": _repository(hook, header),
        "pusher": _person(actor),
        "sender": {"login": _text(actor.name), "id": zlib.crc32(actor.name), "type": "User"},
        "ravenna": {
            "version": change.version,
            "time": time_text(change.time_ms),
            "repository_id": header.repository_id,
            "truncated": pushed.truncated,
        },
    }
    occasion = b"%d %s" % (change.version, change.ref)
    return Delivery(_delivery_id(hook, occasion), "push", msgspec.json.encode(body))


def _delivery_id(hook: pb.Hook, occasion: bytes) -> str:
    digest = hashlib.sha256(b"%s %s" % (hook.id.encode(), occasion)).digest()
    return str(uuid.UUID(bytes=digest[:16], version=4))


def _repository(hook: pb.Hook, header: pb.Header) -> dict[str, object]:
    owner, _, name = header.name.partition("/")
    # Buildbot clones `html_url`, so that is the Git URL too.
    clone_url = f"{hook.server_url}/{header.name}.git"
    default_branch = to_text(header.head.removeprefix(BRANCHES))
    return {
        "id": zlib.crc32(header.repository_id.encode()),  # Receivers expect a number.
        "name": name,
        "full_name": header.name,
        "owner": {"name": owner, "login": owner},
        "private": not header.settings.public,
        "html_url": clone_url,
        "url": clone_url,
        "clone_url": clone_url,
        "default_branch": default_branch,
        "master_branch": default_branch,
    }


def _commit(commit: PushedCommit, repository_url: str, moved_ms: int) -> dict[str, object]:
    time = commit.committer.time
    return {
        "id": commit.oid.hex(),
        "tree_id": commit.tree.hex(),
        "distinct": True,  # Some receivers build only the commits that say so.
        "message": _text(commit.message).rstrip("\n"),
        "timestamp": time.isoformat() if time else time_text(moved_ms),
        "url": f"{repository_url}/commit/{commit.oid.hex()}",
        "author": _person(commit.author),
        "committer": _person(commit.committer),
        "added": [to_text(path) for path in commit.added],
        "removed": [to_text(path) for path in commit.removed],
        "modified": [to_text(path) for path in commit.modified],
    }


def _person(person: Person) -> dict[str, str]:
    return {"name": _text(person.name), "email": _text(person.email)}


def _text(data: bytes) -> str:
    """Decode text from a commit. A receiver whose database takes no NUL would refuse it at every try."""
    return data.replace(b"\0", b"\\x00").decode(errors="backslashreplace")
