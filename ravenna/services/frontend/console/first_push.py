"""Work out the commands with which a token can make its first push. Pure."""

import shlex

from ravenna.access import Caller, rights
from ravenna.git.refnames import BRANCHES, TAGS
from ravenna.proto.spelling import from_text, to_text


def repository_for(caller: Caller) -> str:
    """Suggest a name for a first repository within the token's scope, or return "" if it has none."""
    if caller.covers("me/demo"):
        return "me/demo"
    return min(caller.repositories, default="").replace("*", "demo")


def ref_for(caller: Caller, default_branch: str) -> str:
    """Choose a branch, or else a tag, that the token may create. It returns "" if there is none."""
    if not caller.write:
        return ""
    default = BRANCHES + from_text(default_branch)
    if not rights.ref_refusal(caller, default):
        return to_text(default)
    for namespace in BRANCHES, TAGS:
        for pattern in caller.refs:
            if pattern.startswith(namespace):
                return to_text(pattern.replace(b"*", b"first"))
    return ""


def commands(base_url: str, name: str, ref: str) -> str:
    """Write the commands. The ref is given in full, since git cannot guess it from a detached HEAD."""
    login = shlex.join(["ravenna", "login", base_url])
    push = shlex.join(["git", "push", f"{base_url}/{name}.git", f"HEAD:{ref}"])
    return f"{login}\n{push}"
