"""Turn a template into HTML, and hold the style sheet, the script and the policy that allows only those."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ravenna.services.frontend.console.filters import FILTERS

_PACKAGE = "ravenna.services.frontend.console"


def _joined(directory: str) -> str:
    """Join a directory's files. Those named base come first, since the others build on them."""
    sources = files(_PACKAGE).joinpath(directory).iterdir()
    ordered = sorted(sources, key=lambda source: (not source.name.startswith("base"), source.name))
    return "\n".join(source.read_text("utf-8") for source in ordered if source.name.endswith((".css", ".js")))


def _policy_hash(content: str) -> bytes:
    return b64encode(hashlib.sha256(content.encode()).digest())


_STYLE = _joined("styles")
_SCRIPT = _joined("scripts")
# The style and the script are allowed by their hashes, since 'self' would also allow whatever a repository
# holds.
POLICY = (
    b"default-src 'none'; style-src 'sha256-%s'; script-src 'sha256-%s'; connect-src 'self'; "
    b"img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
) % (_policy_hash(_STYLE), _policy_hash(_SCRIPT))

ENVIRONMENT = Environment(
    loader=PackageLoader(_PACKAGE),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
ENVIRONMENT.filters.update(FILTERS)
ENVIRONMENT.globals.update(STYLE=Markup(_STYLE), SCRIPT=Markup(_SCRIPT))


def render(template: str, values: Mapping[str, object]) -> bytes:
    """Fill in a template. It blocks, so run it in a thread."""
    return ENVIRONMENT.get_template(template).render(values).encode(errors="backslashreplace")
