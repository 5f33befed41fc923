"""Changes to a repository's settings. Pure."""

from itertools import chain, islice

from ravenna.errors import InvalidArgument, LimitExceeded, show
from ravenna.git import refnames, refpatterns
from ravenna.limits import CENTURY_SECONDS, Limits
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text
from ravenna.refcas.state import Refs, State

_EXAMPLES_MAX = 3


def check_seconds(seconds: int, what: str = "retention") -> int:
    if seconds > CENTURY_SECONDS:
        raise InvalidArgument(f"the {what} is over the limit of 100 years")
    return seconds


def set_quota(settings: pb.Settings, request: api.SetQuotaRequest) -> None:
    if request.HasField("bytes_max"):
        settings.bytes_max = request.bytes_max
    if request.HasField("pushes_per_second"):
        settings.pushes_per_second = request.pushes_per_second
    if request.HasField("refs_max"):
        settings.refs_max = request.refs_max


def set_rules(settings: pb.Settings, request: api.SetRefRuleRequest, state: State, limits: Limits) -> None:
    """Change the rule of each pattern that the request lists."""
    for text in refpatterns.split([request.pattern], limits.access.ref_rules_max):
        _set_rule(settings, _pattern_of(text, request, state), request, limits)


def _pattern_of(text: str, request: api.SetRefRuleRequest, state: State) -> bytes:
    if text == "HEAD":
        return state.header.head
    patterns = refpatterns.meanings(text)
    if request.land_only or request.HasField("expire_seconds"):  # These are only for branches.
        return patterns[0]
    ruled = {rule.pattern for rule in state.header.settings.rules}
    if not request.protected and ruled.intersection(patterns):  # A rule is lifted whatever it matches.
        return refpatterns.choose(patterns, ruled.__contains__)
    return refpatterns.choose(patterns, lambda pattern: any(_positions(state.refs, pattern)))


def _set_rule(settings: pb.Settings, pattern: bytes, request: api.SetRefRuleRequest, limits: Limits) -> None:
    found = next((rule for rule in settings.rules if rule.pattern == pattern), None)
    rule = found or settings.rules.add(pattern=pattern)
    if request.HasField("protected"):
        rule.deny_force = rule.deny_delete = request.protected
    if request.HasField("expire_seconds"):
        rule.expire_seconds = check_seconds(request.expire_seconds, "time to expiry")
    if request.HasField("land_only"):
        rule.land_only = request.land_only
    if rule.land_only and not pattern.startswith(refnames.BRANCHES):
        raise InvalidArgument("only branches are landed on: the pattern must start with refs/heads/")
    if rule.expire_seconds and not pattern.startswith(refnames.BRANCHES):
        raise InvalidArgument("only branches expire: the pattern must start with refs/heads/")
    if rule == pb.RefRule(pattern=pattern):
        settings.rules.remove(rule)
        if not found and (
            wider := [r.pattern for r in settings.rules if refnames.matches(r.pattern, pattern)]
        ):
            raise InvalidArgument(
                f"there is no rule for {show(pattern)} itself; change that for {show(wider[0])}"
            )
    if len(settings.rules) > limits.access.ref_rules_max:
        raise LimitExceeded(f"the repository has the limit of {limits.access.ref_rules_max} ref rules")


def describe_rule(rule: pb.RefRule, refs: Refs) -> api.RefRule:
    positions = _positions(refs, rule.pattern)
    return api.RefRule(
        pattern=to_text(rule.pattern),
        protected=rule.deny_force,
        expire_seconds=rule.expire_seconds,
        land_only=rule.land_only,
        matching_refs=sum(map(len, positions)),
        examples=[to_text(refs.names[at]) for at in islice(chain(*positions), _EXAMPLES_MAX)],
    )


def _positions(refs: Refs, pattern: bytes) -> list[range]:
    """Where a rule's matches are among the sorted names. That counts them without a walk."""
    matched = _span(refs, pattern)
    own = _span(refs, refnames.OWN + b"*")  # No rule holds for these.
    return [
        range(matched.start, min(matched.stop, own.start)),
        range(max(matched.start, own.stop), matched.stop),
    ]


def _span(refs: Refs, pattern: bytes) -> range:
    first = pattern.removesuffix(b"*")
    last = first + b"\xff" * refnames.NAME_BYTES_MAX if pattern.endswith(b"*") else first
    return range(refs.names.bisect_left(first), refs.names.bisect_right(last))
