"""Work out the commands with which a token can make its first push. Pure."""

import shlex
from collections.abc import Sequence

from ravenna.access import Caller, rights
from ravenna.git.refnames import BRANCHES, TAGS, landing_ref, matches_any
from ravenna.proto.api_pb2 import RefRule
from ravenna.proto.spelling import from_text, to_text


def repository_for(caller: Caller) -> str:
    """Suggest a name for a first repository within the token's scope, or return "" if it has none."""
    if caller.covers("me/demo"):
        return "me/demo"
    return min(caller.repositories, default="").replace("*", "demo")


def ref_for(caller: Caller, default_branch: str, rules: Sequence[RefRule]) -> str:
    """Choose a ref by which the token may make a first branch, or else a tag. It returns "" for none."""
    if not caller.write:
        return ""
    default = BRANCHES + from_text(default_branch)
    own = [pattern.replace(b"*", b"first") for pattern in caller.refs]
    branches = [default, *(ref for ref in own if ref.startswith(BRANCHES))]
    land_only = [from_text(rule.pattern) for rule in rules if rule.land_only]
    # A landing may create a repository's first branch.
    candidates = [
        *(landing_ref(branch) if matches_any(land_only, branch) else branch for branch in branches),
        landing_ref(default),
        *(ref for ref in own if ref.startswith(TAGS)),
    ]
    return next((to_text(ref) for ref in candidates if not rights.ref_refusal(caller, ref)), "")


def commands(base_url: str, name: str, ref: str) -> str:
    """Write the commands. The ref is given in full, since git cannot guess it from a detached HEAD."""
    login = shlex.join(["ravenna", "login", base_url])
    push = shlex.join(["git", "push", f"{base_url}/{name}.git", f"HEAD:{ref}"])
    return f"{login}\n{push}"
