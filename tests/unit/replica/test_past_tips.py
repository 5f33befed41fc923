"""Which past tips a replica remembers for tokens that may update only some refs."""

from itertools import pairwise

from ravenna.refcas.refs import add_past_tip


def test_past_tips_thin_out_with_age():
    tips = ()
    for serial in range(100_000):
        tips = add_past_tip(tips, b"%d" % serial)
    ages = [100_000 - serial for serial, _ in reversed(tips)]
    assert ages[:8] == [*range(1, 9)] and ages[-1] == 100_000 and len(ages) < 40
    assert all(older <= 2 * newer for newer, older in pairwise(ages))
