"""The order and depth of the deltas in a fetched pack."""

from hypothesis import example, given
from hypothesis import strategies as st

from ravenna.replica.fetch import packing


@given(st.dictionaries(st.integers(0, 70), st.none() | st.integers(0, 75)), st.sets(st.integers(0, 70)))
@example({n: n + 1 for n in range(70)} | {70: None}, set())
def test_every_delta_in_a_pack_follows_its_base_in_a_short_chain(bases, elsewhere):
    bases = {oid: base for oid, base in bases.items() if oid != base}
    order, whole = packing.arrange(bases, elsewhere.__contains__)
    assert sorted(order) == sorted(bases)
    depths = {}
    for oid in order:
        if oid in whole or bases[oid] is None:
            depths[oid] = 0
        elif bases[oid] in bases:
            depths[oid] = depths[bases[oid]] + 1
        else:
            assert oid in elsewhere
            depths[oid] = 1
    assert max(depths.values(), default=0) <= 50
