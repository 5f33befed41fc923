"""Fetches and clones: what `git upload-pack` does, mostly without running it.

A fetch arrives at `replica/api/git.py`. It first gets a ref advertisement, and then sends one or more
requests with its wants and haves. Each takes this route:

    service.py       makes a FetchRequest for it
    request.py       reads and parses it, and chooses how to respond; start here
    screening.py     refuses or drops the oids that the caller may not read
    negotiation.py   finds the commits in common, and where a shallow history ends

The pack then comes from the first of these sources that can give it:

    1. A small fetch's pack is made at once, and cached in memory      request.py
    2. The response to an equal request, finished or being written     response_cache.py
    3. The pack of an earlier clone, with what is new since            prepared.py
    4. A response that another replica has put in the blob store       shared_responses.py
    5. A pack made in this process, from entries as they are stored    selection.py, packing.py
    6. C git, whose pack for a clone is kept for source 3              git_pack.py

`pack_sources.py` tries 3 to 6, and what they write goes into the response cache. A request that is not
negotiated here, such as one in protocol version 0 or 1, can use only 2, 4 and 6. C git runs on a *view*: a
temporary bare repository of one version (`packs/views/view.py`).

The other modules:

    advertisement.py  ref advertisements and ls-refs responses, for pushes too
    haves.py          the `.have` lines of the advertisement for a push
    advertised.py     lets screening pass a tip that was replaced just after it was advertised
    covered.py        the trees and blobs that selection may leave out
    tags.py           the annotated tags that `include-tag` adds
    spool.py          a response that clients read while it is being written
"""
