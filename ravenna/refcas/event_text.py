"""Turn a change from the log into the API's event. Pure."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from ravenna.git.refnames import BRANCHES
from ravenna.proto import events_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text
from ravenna.refcas.history import RefChange, cancelled_entries
from ravenna.refcas.state import DEFAULT_REFS_MAX, DEFAULT_RETAIN_SECONDS
from ravenna.refcas.status_text import summarize_status
from ravenna.runtime import time_text

# The settings for which "unset" is not zero.
_DEFAULTS = {"retain_seconds": DEFAULT_RETAIN_SECONDS, "refs_max": DEFAULT_REFS_MAX}


def event_of(change: RefChange) -> api.Event:
    """Convert a change of a ref, a status or an action into the API's event."""
    version, ref, old, new, time_ms, origin, status, landed, action = change
    event = api.Event(version=version, old=old.hex(), new=new.hex(), time=time_text(time_ms))
    if status:
        event.status.CopyFrom(summarize_status(status))
    elif action:
        event.action.CopyFrom(_describe_action(action))
    else:
        event.ref = to_text(ref)
    if origin:
        _copy_origin(origin, event)
    for result in landed:
        entry = result.entry
        described = event.landed.add(entry_id=entry.id, head=entry.head.hex(), commit=result.commit.hex())
        _copy_origin(entry.origin, described)
    return event


def _copy_origin(origin: pb.Origin, target: api.Event | api.LandedChange) -> None:
    target.actor = origin.actor
    target.token_id = origin.token_id
    target.request_id = origin.request_id
    for option in origin.push_options:
        target.push_options.append(option.decode(errors="backslashreplace"))


def _describe_action(action: pb.Action) -> api.Action:
    transaction = action.transaction
    if transaction.HasField("queue"):
        return _describe_queue_action(transaction.queue)
    kind = transaction.WhichOneof("change") or ""
    before = action.previous if action.HasField("previous") else None
    described = api.Action(kind=kind)
    match kind:
        case "create":
            described.subject = transaction.create.name
        case "rename" | "undelete" | "restore":
            name = getattr(transaction, kind).name
            if not before or before.name != name:
                described.changes.add(name="name", old=before.name if before else None, new=name)
        case "set_head":
            described.kind = "set_default_branch"
            old = _branch_text(before.head) if before else None
            described.changes.add(name="default_branch", old=old, new=_branch_text(transaction.set_head.head))
        case "configure":
            old_settings = before.settings if before else None
            described.changes.extend(_changed_settings(old_settings, transaction.configure))
        case "ban" | "lift_ban":
            ban = getattr(transaction, kind)
            described.subject = f"LFS object {ban.oid.hex()}" if ban.lfs else ban.oid.hex()
    return described


def _describe_queue_action(change: pb.QueueChange) -> api.Action:
    branch = _branch_text(change.branch)
    if change.HasField("paused"):
        return api.Action(kind="pause_queue" if change.paused else "resume_queue", subject=branch)
    if change.to_front:
        return api.Action(kind="move_to_front", subject=branch, entry_ids=[change.to_front])
    return api.Action(kind="cancel", subject=branch, entry_ids=cancelled_entries(change))


def _branch_text(ref: bytes) -> str:
    return to_text(ref.removeprefix(BRANCHES))


def _changed_settings(before: pb.Settings | None, after: pb.Settings) -> Iterator[api.SettingChange]:
    """Yield each setting that differs. If the old ones are not known, yield each that is not the default."""
    old = _setting_texts(before or pb.Settings())
    new = _setting_texts(after)
    for name in old | new:
        if old.get(name) != new.get(name):
            old_text = old.get(name, "") if before else None
            yield api.SettingChange(name=name, old=old_text, new=new.get(name, ""))


def _setting_texts(settings: pb.Settings) -> dict[str, str]:
    """Spell each setting, by name. Each rule, accepted object and recalled token is one of its own."""
    texts = {}
    for field in settings.DESCRIPTOR.fields:
        name = field.name
        if name in _DEFAULTS and not settings.HasField(name):
            texts[name] = str(_DEFAULTS[name])
        elif name == "expires_ms":
            texts["expire_time"] = time_text(settings.expires_ms) if settings.expires_ms else "never"
        elif name not in ("rules", "accepted_objects", "recalled_tokens"):
            texts[name] = _value_text(getattr(settings, name))
    for rule in settings.rules:
        texts[f"rule {to_text(rule.pattern)}"] = _rule_text(rule)
    for oid in settings.accepted_objects:
        texts[f"object {oid.hex()}"] = "accepted"
    for token_id in settings.recalled_tokens:
        texts[f"token {token_id}"] = "recalled"
    return texts


def _rule_text(rule: Message) -> str:
    """Spell a rule with the API's names, such as "protected land_only required_checks=lint,tests"."""
    words = []
    for field, value in rule.ListFields():
        if field.name == "deny_force":
            words.append("protected")
        elif field.name not in ("pattern", "deny_delete"):  # The API sets that with `deny_force`.
            words.append(field.name if value is True else f"{field.name}={_value_text(value)}")
    return " ".join(words)


def _value_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | str):
        return str(value)
    return ",".join(map(str, value))
