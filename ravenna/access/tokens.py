"""A token's text, its stored record, and the keys that the catalog has for it. It does no I/O.

The text is the secret, and is never stored. The record holds the text's SHA-256, whose first 8 bytes are the
token's id.
"""

import base64
import hashlib
import hmac
import random
import re

from ravenna.access.caller import ADMIN, ANONYMOUS, Caller, refs_quota
from ravenna.access.path_rules import PathRules, parse_prefixes, split
from ravenna.errors import InvalidArgument, LimitExceeded, show
from ravenna.git import refnames, refpatterns
from ravenna.limits import CENTURY_SECONDS, Limits
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.envelope import unwrap
from ravenna.proto.spelling import to_text
from ravenna.refcas.catalog import check_scope
from ravenna.runtime import time_text
from ravenna.units import size_text
from ravenna.urls import NO_PASSWORD, TOKEN_PREFIXES

# Keys in the catalog.
TOKENS = "tokens/"  # and an id: that token's record
FETCHED = "fetched/"  # and a token's id, a slash and more: the tips that it has fetched from one repository
RECALLED = "recalled-tokens/"  # and an id: a copy of that token's record, which expires in its own time
CHANGES = "token-changes"  # the ids of the tokens that were last revoked or renewed

TOKEN_PATTERN = re.compile(r"rvt_[0-9a-f]{48}")

_ID = re.compile(r"[0-9a-f]{16}")
_NAME_LENGTH_MAX = 200


def from_authorization(authorization: bytes, admin_token: bytes) -> bytes:
    """Take the token from an Authorization header, or return empty bytes if it has none.

    It follows the word Bearer or token. In Basic it is the password, or else the user name.
    """
    scheme, _, value = authorization.strip().partition(b" ")
    match scheme.lower():
        case b"bearer" | b"token":
            return value.strip()
        case b"basic":
            try:
                user, _, password = base64.b64decode(value).partition(b":")
            except ValueError:
                return b""
            return _from_login(user.strip(), password.strip(), admin_token)
    return b""


def _from_login(user: bytes, password: bytes, admin_token: bytes) -> bytes:
    """Take the token from a user name and a password."""
    if password == NO_PASSWORD.encode():
        return user
    if password:
        return password
    # Git sends the name in http://alice@HOST before it asks for a password. That is no token, and Alice may
    # still read what is public.
    is_token = user.decode("latin-1").startswith(TOKEN_PREFIXES) or hmac.compare_digest(user, admin_token)
    return user if is_token else b""


def hashed(text: bytes) -> tuple[str, bytes]:
    """Return a token's id and its hash. It has 192 random bits, so a fast hash with no salt is enough."""
    digest = hashlib.sha256(text).digest()
    return digest[:8].hex(), digest


def id_of(token_or_id: str) -> str:
    """Return the id of a token that a user has named by its text or by its id."""
    text = token_or_id.strip()
    if TOKEN_PATTERN.fullmatch(text):
        return hashed(text.encode())[0]
    if _ID.fullmatch(text):
        return text
    # It is not repeated, since it may be most of a secret.
    raise InvalidArgument("that is neither a token (rvt_ and 48 hex digits) nor a token's id (16 hex digits)")


def parse(key: str, value: bytes) -> pb.Token:
    """Decode the token's record that the catalog has under this key."""
    return unwrap(pb.Token, value, f"the catalog's {key}")


def parse_changes(value: bytes | None) -> pb.TokenChanges:
    """Decode the value of `CHANGES`, which is None until the first change."""
    return unwrap(pb.TokenChanges, value, f"the catalog's {CHANGES}") if value else pb.TokenChanges()


def is_expired(token: pb.Token, now_ms: int) -> bool:
    """Whether the token's own lifetime is over. Its issuer's is not looked at."""
    return 0 < token.expires_ms <= now_ms


def expiry_ms(ttl_seconds: int, now_ms: int) -> int:
    """Return when a lifetime that starts now ends. Zero, for both, means never."""
    if ttl_seconds > CENTURY_SECONDS:
        raise InvalidArgument("the lifetime is over the limit of 100 years")
    return now_ms + ttl_seconds * 1000 if ttl_seconds else 0


def make(
    spec: api.TokenSpec, issuer: Caller, now_ms: int, randomness: random.Random, limits: Limits
) -> tuple[str, pb.Token]:
    """Make a new token's text and its record. Where the spec sets no expiry or quota, it gets its issuer's.

    Whether the issuer may give these rights is left to `rights.check_issue`.
    """
    if not spec.repositories and not spec.monitor:
        raise InvalidArgument("a token needs a repository: owner/name, owner/* or *")
    if spec.delete and not spec.issuer:
        raise InvalidArgument(
            "only an issuer can have the right to delete repositories, and only from the admin"
        )
    if max(len(spec.repositories), len(spec.refs), len(spec.shown_refs)) > limits.access.token_patterns_max:
        raise LimitExceeded(f"a token has over the limit of {limits.access.token_patterns_max} patterns")
    text = f"rvt_{randomness.randbytes(24).hex()}"
    id, digest = hashed(text.encode())
    refs = refpatterns.parse_grants(spec.refs, limits.access.token_patterns_max)
    token = pb.Token(
        id=id,
        hash=digest,
        name=_checked_name(spec.name) if spec.name else _default_name(refs, id),
        repositories=dict.fromkeys(map(check_scope, spec.repositories)),
        write=spec.write,
        refs=refs,
        shown_refs=refpatterns.parse_grants(spec.shown_refs, limits.access.token_patterns_max),
        created_ms=now_ms,
        expires_ms=expiry_ms(spec.ttl_seconds, now_ms) or issuer.token.expires_ms,
        issuer=spec.issuer,
        delete=spec.delete,
        issuer_id=issuer.id,
        monitor=spec.monitor,
        checks=spec.checks,
        requests_per_second=spec.requests_per_second or issuer.token.requests_per_second,
        push_bytes_max=spec.push_bytes_max or issuer.token.push_bytes_max,
        refs_max=spec.refs_max or issuer.token.refs_max,
        path_rules=_path_rules(spec, issuer, limits),
    )
    if spec.mirror:
        if token.HasField("path_rules"):
            raise InvalidArgument("a token with path rules cannot have --mirror: a sync changes any path")
        token.mirror = True
        if not spec.write:  # It is to write a sync's records, and nothing else.
            token.write = True
            token.refs[:] = [refnames.MIRROR + b"*"]
    check_size(token, limits)
    return text, token


def _path_rules(spec: api.TokenSpec, issuer: Caller, limits: Limits) -> pb.PathRules | None:
    """Return a new token's path rules, with those that it inherits, or None if it has none."""
    allowed = parse_prefixes(spec.paths, limits.access.token_patterns_max)
    denied = parse_prefixes(spec.denied_paths, limits.access.token_patterns_max)
    own_denials = PathRules(pb.PathRules(denied=denied))
    for prefix in allowed:
        if not own_denials.covers(split(prefix)):
            raise InvalidArgument(f"the path '{show(prefix)}' would allow nothing, since a denied path wins")
    inherited = issuer.token.path_rules
    rules = pb.PathRules(
        allowed=allowed or inherited.allowed, denied=dict.fromkeys([*denied, *inherited.denied])
    )
    return rules if rules.allowed or rules.denied else None


def check_size(token: pb.Token, limits: Limits) -> None:
    """Raise `LimitExceeded` if the token's record is too large to store."""
    if token.ByteSize() > limits.access.token_bytes_max:
        raise LimitExceeded(
            f"a token's patterns are over the limit of {size_text(limits.access.token_bytes_max)}"
        )


def describe(token: pb.Token, text: str = "") -> api.Token:
    """Show a token as the API does. Only the response that creates it has its `text`."""
    return api.Token(
        id=token.id,
        name=token.name,
        repositories=token.repositories,
        write=token.write,
        refs=map(to_text, token.refs),
        shown_refs=map(to_text, token.shown_refs),
        paths=map(to_text, token.path_rules.allowed),
        denied_paths=map(to_text, token.path_rules.denied),
        create_time=time_text(token.created_ms),
        expire_time=time_text(token.expires_ms) if token.expires_ms else "",
        issuer=token.issuer,
        delete=token.delete,
        issuer_id=token.issuer_id,
        monitor=token.monitor,
        mirror=token.mirror,
        checks=token.checks,
        requests_per_second=token.requests_per_second,
        push_bytes_max=token.push_bytes_max,
        refs_max=refs_quota(token),
        token=text,
    )


def _name_problem(name: str) -> str | None:
    """Return why a token may not have this name, which the log will show as an actor, or None."""
    if not name or len(name) > _NAME_LENGTH_MAX or not name.isprintable():
        return f"use up to {_NAME_LENGTH_MAX} printable characters"
    if name.lower() in (ADMIN.name, ANONYMOUS.name) or name.lower().split()[0] == "ravenna":
        return "that name is the server's own"
    return None


def _checked_name(name: str) -> str:
    if TOKEN_PATTERN.search(name):
        raise InvalidArgument("a token's name is no secret, so it must not hold a token")
    name = name.strip()
    problem = _name_problem(name)
    if problem:
        raise InvalidArgument(f"bad token name '{show(name.encode())}': {problem}")
    return name


def _default_name(refs: list[bytes], id: str) -> str:
    """Name a token after its branch, if it has just one pattern, and otherwise after its id."""
    if len(refs) == 1:
        branch = to_text(refs[0].removeprefix(refnames.BRANCHES)).rstrip("/*")
        if not _name_problem(branch):
            return branch
    return f"token-{id[:8]}"
