"""How --ref pairs the names of the two sides."""

import pytest

from ravenna.errors import InvalidArgument
from ravenna.mirror.forge.mapping import RefMapping


@pytest.mark.parametrize(
    ("flags", "upstream", "here"),
    [
        ("main:trunk", "heads/main", "heads/trunk"),
        ("v1:old", "tags/v1", "tags/old"),
        ("tags/*:forge/*", "tags/v1", "tags/forge/v1"),
        ("*:forge/*", "heads/a/b", "heads/forge/a/b"),
        ("refs/pull/*:pr/*", "pull/1/head", "heads/pr/1/head"),
        ("main heads/*:forge/*", "heads/main", "heads/main"),
        ("main heads/*:forge/*", "heads/next", "heads/forge/next"),
        ("main:trunk heads/*", "heads/trunk", None),
        ("main:trunk", "heads/other", None),
    ],
)
def test_a_name_has_one_partner_in_both_directions(flags, upstream, here):
    inward = RefMapping.parse(flags.split(), is_source_here=False)
    outward = RefMapping.parse(flags.split(), is_source_here=True)
    source = f"refs/{upstream}".encode()
    assert inward.selects(inward.name_here(source)) == outward.selects(source) == bool(here)
    if here:
        assert inward.name_here(source) == outward.upstream_name(source) == f"refs/{here}".encode()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (":main", "on each side"),
        ("a:b:c", "on each side"),
        ("a/*:b", "both sides end in"),
        ("a:b a:c", "with both"),
        ("a:c b:c", "with both"),
        ("main:refs/land/main", "reserved"),
        ("a:b..c", "invalid ref name"),
    ],
)
def test_a_bad_mapping_is_refused_with_its_cause(flags, cause):
    with pytest.raises(InvalidArgument, match=cause):
        RefMapping.parse(flags.split(), is_source_here=False)
