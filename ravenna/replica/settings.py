"""Changes to a repository's settings. Pure."""

from ravenna.errors import InvalidArgument, LimitExceeded, show
from ravenna.git import refnames
from ravenna.limits import CENTURY_SECONDS, Limits
from ravenna.proto import api_pb2 as api
from ravenna.proto import records_pb2 as pb
from ravenna.proto.spelling import to_text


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


def set_rule(settings: pb.Settings, request: api.SetRefRuleRequest, limits: Limits) -> None:
    pattern = refnames.parse_pattern(request.pattern)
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
    if len(settings.rules) > limits.ref_rules_max:
        raise LimitExceeded(f"the repository has the limit of {limits.ref_rules_max} ref rules")


def describe_rule(rule: pb.RefRule) -> api.RefRule:
    pattern = to_text(rule.pattern)
    return api.RefRule(
        pattern=pattern,
        protected=rule.deny_force,
        expire_seconds=rule.expire_seconds,
        land_only=rule.land_only,
    )
