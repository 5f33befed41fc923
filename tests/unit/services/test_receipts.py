"""Receipts: a form is claimed once, even after its receipt has been dropped."""

import pytest

from ravenna.access import ADMIN
from ravenna.errors import InvalidArgument
from ravenna.limits import Limits
from ravenna.runtime import Runtime
from ravenna.services.frontend.console.receipts import Receipt, Receipts
from tests.support.memory import InlineThreads


class Catalog(dict):
    """The catalog's keys, in memory."""

    async def get_keys(self, keys):
        return [self.get(key) for key in keys]

    async def scan_keys(self, prefix, after, limit):
        return sorted(row for row in self.items() if row[0].startswith(prefix) and row[0] > after)[:limit]

    async def swap_keys(self, swaps):
        if any(self.get(key) != expected for key, expected, _ in swaps):
            return False
        for key, _, value in swaps:
            if value is None:
                del self[key]
            else:
                self[key] = value
        return True


@pytest.fixture
def now():
    return [1_900_000_000.0]


@pytest.fixture
def receipts(now):
    limits = Limits().replace(receipts_max=3, receipt_bytes_max=1000)
    return Receipts(Catalog(), Runtime(InlineThreads(), limits=limits, clock=lambda: now[0]))


def claim(receipts, key):
    return receipts.claim(ADMIN, key, Receipt("Undo", "acme/app", "acme/app/undo?ref=main"))


async def test_a_form_whose_receipt_was_dropped_for_newer_ones_is_not_claimed_again(receipts, now):
    keys = []
    for _ in range(5):
        now[0] += 1
        keys.append(receipts.new_key())
        assert await claim(receipts, keys[-1])
    assert [bool(await receipts.read(ADMIN, key)) for key in keys] == [False, False, True, True, True]
    assert not any([await claim(receipts, key) for key in keys])


async def test_a_receipt_is_swept_only_once_its_form_is_too_old_to_be_claimed(receipts, now):
    key = receipts.new_key()
    assert await claim(receipts, key)
    now[0] += 23 * 3600
    await receipts.sweep()
    assert await receipts.read(ADMIN, key)
    now[0] += 2 * 3600
    await receipts.sweep()
    assert not await receipts.read(ADMIN, key)
    assert not await claim(receipts, key)


async def test_a_long_receipt_keeps_its_counts_and_its_first_steps(receipts):
    key = receipts.new_key()
    await claim(receipts, key)
    steps = [b"%100d" % number for number in range(50)]
    await receipts.update(ADMIN, key, Receipt("Recall", "", "", step_counts={"done": 50}, steps=steps))
    stored = await receipts.read(ADMIN, key)
    assert (stored.step_counts, stored.steps) == ({"done": 50}, steps[:6])


@pytest.mark.parametrize("key", ["", "../other/1", "1-2"])
async def test_a_key_that_no_preview_made_is_refused(receipts, key):
    with pytest.raises(InvalidArgument):
        await receipts.read(ADMIN, key)
