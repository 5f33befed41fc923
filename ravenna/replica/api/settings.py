"""Apply the API's requests to a repository's settings, such as its quotas and its ref rules. Pure.

These functions only edit a `pb.Settings` message. Ref-CAS enforces the rules, once that has been committed.
"""

import re
from collections.abc import Iterable
from itertools import chain, islice

from ravenna.errors import FailedPrecondition, InvalidArgument, LimitExceeded, show
from ravenna.git import refnames, refpatterns
from ravenna.git.hashes import FORMATS
from ravenna.limits import CENTURY_SECONDS, Limits
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text
from ravenna.refcas.gates import gate_of, is_reserved
from ravenna.refcas.refs import Refs
from ravenna.refcas.state import State
from ravenna.refcas.statuses import CHECKS_OF_A_COMMIT_MAX, check_key
from ravenna.replica.api.checks import parse_check_name

_EXAMPLES_MAX = 3  # of the refs that a rule matches
_CANDIDATES_MAX = 64
_RETRIES_MAX = 10


def check_seconds(seconds: int, what: str = "retention") -> int:
    """Return a duration unchanged, or raise if it is absurdly long. `what` names it in the error."""
    if seconds > CENTURY_SECONDS:
        raise InvalidArgument(f"the {what} is over the limit of 100 years")
    return seconds


def set_quota(settings: pb.Settings, request: api.SetQuotaRequest) -> None:
    """Copy into the settings the quotas that the request sets. The others stay as they are."""
    if request.HasField("bytes_max"):
        settings.bytes_max = request.bytes_max
    if request.HasField("pushes_per_second"):
        settings.pushes_per_second = request.pushes_per_second
    if request.HasField("refs_max"):
        settings.refs_max = request.refs_max


def accept_objects(
    settings: pb.Settings, request: api.AcceptObjectsRequest, state: State, limits: Limits
) -> None:
    """Add the request's objects to those that the settings accept, or withdraw them."""
    format = FORMATS[state.header.object_format]
    if not request.oids:
        raise InvalidArgument("name at least one object")
    limit = limits.push.accepted_objects_max
    too_many = LimitExceeded(f"a repository can accept no more than the limit of {limit} objects")
    if len(request.oids) > limit:
        raise too_many
    for text in request.oids:
        if not re.fullmatch(f"[0-9a-fA-F]{{{2 * format.oid_bytes}}}", text):
            raise InvalidArgument(f"'{show(text.encode())}' is not a full {format.name} id")

    named = set(map(bytes.fromhex, request.oids))
    accepted = set(settings.accepted_objects)
    if not request.withdraw:
        accepted |= named
    elif named <= accepted:
        accepted -= named
    else:
        raise InvalidArgument(f"{min(named - accepted).hex()} is not among the accepted objects")
    if len(accepted) > limit:
        raise too_many
    settings.accepted_objects[:] = sorted(accepted)


def set_rules(settings: pb.Settings, request: api.SetRefRuleRequest, state: State, limits: Limits) -> None:
    """Add, change or remove in the settings the rule of each pattern that the request lists."""
    for text in refpatterns.split([request.pattern], limits.access.ref_rules_max):
        _set_rule(settings, _full_pattern(text, request, state), request, limits)
    if _requires_checks(request):
        _check_candidates_have_room(settings, state)


def describe_rule(rule: pb.RefRule, refs: Refs) -> api.RefRule:
    """Describe a rule for the API, with the number of refs that it matches and a few of their names."""
    ranges = _matching_ranges(refs, rule.pattern)
    example_indexes = islice(chain(*ranges), _EXAMPLES_MAX)
    described = api.RefRule(
        pattern=to_text(rule.pattern),
        protected=rule.deny_force,
        expire_seconds=rule.expire_seconds,
        land_only=rule.land_only,
        matching_refs=sum(map(len, ranges)),
        examples=[to_text(refs.names[index]) for index in example_indexes],
    )
    if rule.required_checks:
        gate = gate_of([rule], rule.pattern)
        described.required_checks.extend(gate.checks)
        described.check_timeout_seconds = gate.timeout_seconds
        described.candidates_max = gate.candidates_max
        described.check_retries = gate.retries
    return described


def _full_pattern(text: str, request: api.SetRefRuleRequest, state: State) -> bytes:
    """Expand a pattern as a user has typed it. A short one, such as `v1*`, may mean branches or tags."""
    if text == "HEAD":
        return state.header.head
    meanings = refpatterns.expansions(text)
    is_about_checks = _requires_checks(request) or request.remove_checks
    # These are only for branches.
    if request.land_only or is_about_checks or request.HasField("expire_seconds"):
        return meanings[0]
    patterns_with_rules = {rule.pattern for rule in state.header.settings.rules}
    # A rule that exists can be lifted whatever it matches.
    if not request.protected and patterns_with_rules.intersection(meanings):
        return refpatterns.choose(meanings, lambda pattern: pattern in patterns_with_rules)
    return refpatterns.choose(meanings, lambda pattern: any(_matching_ranges(state.refs, pattern)))


def _set_rule(settings: pb.Settings, pattern: bytes, request: api.SetRefRuleRequest, limits: Limits) -> None:
    """Apply the fields that the request sets to the rule of one pattern."""
    existing = next((rule for rule in settings.rules if rule.pattern == pattern), None)
    rule = existing or settings.rules.add(pattern=pattern)
    if request.HasField("protected"):
        rule.deny_force = request.protected
        rule.deny_delete = request.protected
    if request.HasField("expire_seconds"):
        rule.expire_seconds = check_seconds(request.expire_seconds, "time to expiry")
    if request.HasField("land_only"):
        rule.land_only = request.land_only
    _set_gate(rule, request, limits)

    if rule.land_only and not pattern.startswith(refnames.BRANCHES):
        raise InvalidArgument("only branches are landed on: the pattern must start with refs/heads/")
    if rule.expire_seconds and not pattern.startswith(refnames.BRANCHES):
        raise InvalidArgument("only branches expire: the pattern must start with refs/heads/")
    if rule == pb.RefRule(pattern=pattern):  # It has no effect left.
        settings.rules.remove(rule)
        if not existing:
            _check_no_wider_rule(settings, pattern)
    if len(settings.rules) > limits.access.ref_rules_max:
        raise LimitExceeded(f"the repository has the limit of {limits.access.ref_rules_max} ref rules")


def _set_gate(rule: pb.RefRule, request: api.SetRefRuleRequest, limits: Limits) -> None:
    """Apply the fields that are about required checks."""
    rule.required_checks[:] = _changed_checks(rule, request, limits)
    rule.land_only |= _requires_checks(request)
    if request.HasField("check_timeout_seconds"):
        rule.check_timeout_seconds = check_seconds(request.check_timeout_seconds, "timeout of a check")
    if request.HasField("candidates_max"):
        rule.candidates_max = request.candidates_max
    if request.HasField("check_retries"):
        rule.check_retries = request.check_retries

    if len(rule.required_checks) > CHECKS_OF_A_COMMIT_MAX:
        raise LimitExceeded(f"a rule may require up to {CHECKS_OF_A_COMMIT_MAX} checks")
    if rule.candidates_max > _CANDIDATES_MAX or rule.check_retries > _RETRIES_MAX:
        raise LimitExceeded(f"a rule may have up to {_CANDIDATES_MAX} candidates and {_RETRIES_MAX} retries")
    if not (rule.land_only and rule.required_checks):
        if request.check_timeout_seconds or request.candidates_max or request.check_retries:
            raise InvalidArgument("a timeout, candidates and retries are for a rule that requires a check")
        for name in "required_checks", "check_timeout_seconds", "candidates_max", "check_retries":
            rule.ClearField(name)


def _requires_checks(request: api.SetRefRuleRequest) -> bool:
    return bool(request.required_checks.names or request.add_checks)


def _changed_checks(rule: pb.RefRule, request: api.SetRefRuleRequest, limits: Limits) -> list[str]:
    """Return the checks that a rule requires once the request has replaced, removed and added some."""

    def by_key(texts: Iterable[str]) -> dict[str, str]:
        names = [parse_check_name(text, limits) for text in texts]
        return {check_key(name): name for name in names}

    checks = {check_key(name): name for name in rule.required_checks}
    if request.HasField("required_checks"):
        checks = by_key(request.required_checks.names)
    for key, name in by_key(request.remove_checks).items():
        if not checks.pop(key, None):
            raise InvalidArgument(
                f"the rule for {show(rule.pattern)} does not require '{show(name.encode())}'"
            )
    checks |= by_key(request.add_checks)
    return list(checks.values())


def _check_candidates_have_room(settings: pb.Settings, state: State) -> None:
    """Raise if a branch such as `queue` is in the way of the names that candidates will have."""
    directory = refnames.CANDIDATES.removesuffix(b"/")
    for name in chain([directory], state.refs.under(refnames.CANDIDATES)):
        if state.refs.oid(name) and is_reserved(settings.rules, name) and not state.queues.is_candidate(name):
            raise FailedPrecondition(
                f"{show(name)} has a name that the merge queue needs; rename or delete it first"
            )


def _check_no_wider_rule(settings: pb.Settings, pattern: bytes) -> None:
    """Raise if a pattern with no rule of its own falls under another, so that lifting it would do nothing."""
    for rule in settings.rules:
        if refnames.matches(rule.pattern, pattern):
            raise InvalidArgument(
                f"there is no rule for {show(pattern)} itself; change that for {show(rule.pattern)}"
            )


def _matching_ranges(refs: Refs, pattern: bytes) -> list[range]:
    """Return where a rule's matches are among the sorted ref names. That counts them without a walk."""
    matched = _index_range(refs, pattern)
    own = _index_range(refs, refnames.INTERNAL + b"*")  # No rule holds for the server's own refs.
    before_internal = range(matched.start, min(matched.stop, own.start))
    after_internal = range(max(matched.start, own.stop), matched.stop)
    return [before_internal, after_internal]


def _index_range(refs: Refs, pattern: bytes) -> range:
    """Return the indexes of the sorted ref names that a pattern matches."""
    first = pattern.removesuffix(b"*")
    last = first
    if pattern.endswith(b"*"):
        last += b"\xff" * refnames.NAME_BYTES_MAX  # No name with that prefix sorts after this.
    return range(refs.names.bisect_left(first), refs.names.bisect_right(last))
