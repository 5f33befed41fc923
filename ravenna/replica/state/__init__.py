"""The repositories that a replica has open, and the admission of requests to them.

A request first passes `admission.py`, and then gets its repository from `registry.py`.

    admission.py       shares the event loop fairly between repositories and tokens
    registry.py        finds repositories by name, keeps them up to date, and closes idle ones
    repository.py      one open repository: its state, and the means to read its objects
    per_repository.py  lets the layers above attach their own state to a repository
"""
