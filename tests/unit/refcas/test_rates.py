"""The samples behind the charts of pushes and packs."""

from ravenna.refcas.rates import KEPT_SECONDS, Rates


def test_quiet_seconds_have_no_pushes_and_the_packs_of_before():
    rates = Rates()
    rates.note(1_000, pushes=9, packs=1)
    rates.note(2_000, pushes=9, packs=4)
    rates.note(500_100, pushes=2, packs=5)
    rates.note(500_900, pushes=1, packs=6)
    rates.note(499_000, pushes=1, packs=7)  # The clock has gone back.
    series = rates.series(created_ms=0, now_ms=501_000, packs_now=7)
    assert [(sample.pushes, sample.packs) for sample in series] == [(0, 4)] * (KEPT_SECONDS - 2) + [
        (4, 7),
        (0, 7),
    ]
    assert len(rates.samples) == 2


def test_there_are_no_packs_before_the_creation():
    rates = Rates()
    rates.note(500_000, pushes=1, packs=1)
    series = rates.series(created_ms=500_000, now_ms=501_000, packs_now=1)
    assert [sample.packs for sample in series[-3:]] == [0, 1, 1]
