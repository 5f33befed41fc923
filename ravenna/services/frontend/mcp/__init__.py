"""The Model Context Protocol at `POST /mcp`: the public API, as tools for a language model.

    endpoint     HTTP: checks the origin, reads one message, and responds with one
    protocol     JSON-RPC, and the two eras of MCP. Pure.
    tools        what a tool is, and how it calls the API under the caller's rights
    answers      keeps an answer within its size, and says how to get the rest

The tools:

    browsing     list_repositories, list_branches, list_files, search
    reading      read_file
    reviewing    log, blame, diff, overlaps
    writing      edit, land, landing_status, merge, revert
    changes      the changes to files that `edit` and `merge` take
    safeguards   refuses a change that would damage a file unawares. Pure.
    outcomes     describes a commit, a conflict or an entry of a merge queue. Pure.

No state is kept between requests, so any frontend can serve any of them.
"""

from ravenna.services.frontend.mcp.endpoint import KIND, PATH, check_origin, respond_error, serve

__all__ = ["KIND", "PATH", "check_origin", "respond_error", "serve"]
