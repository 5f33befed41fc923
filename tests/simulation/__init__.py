"""A seeded simulation of the real Ref-CAS, push, fetch, merge, collection and sweep code over in-memory
stores, with crashes, stalls and lost replies. One seed gives one run.

    python -m tests.simulation --seeds 500     a long run
    python -m tests.simulation --seed 17       one run again
    python -m tests.simulation --queue         a merge queue, in place of plain pushes
"""
