"""The write pipeline. Every write, from a push, the API or a landing, passes the same stages, one way.

    push.py        parse      bytes                  -> WriteRequest
    authorize.py   authorize  WriteRequest, state    -> Updates       those allowed, and each refusal
    check.py       check      pack, bases            -> CheckedPack   objects, and the links that leave it
    connect.py     connect    CheckedPack, manifest  -> Write         every link is present in this epoch
    commit.py      commit     Writes                 -> outcomes      one pack, one upload, one record
    report.py      report     WriteResult            -> bytes

Each stage makes a frozen value from the one before, and none reaches back. `pipeline.py` runs the four in
the middle, and has the one loop that owns every retry. Before the commit, `erased_lfs.py` refuses
pointers to LFS objects that have been erased.
"""
