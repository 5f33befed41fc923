"""Who a request comes from, and what they may do.

- `caller`: the identity and rights that a request carries.
- `rights`: the one table of who may do what.
- `path_rules`: which paths a token may change.
- `tokens`: a token's text and its stored record.
- `authenticator`: from a request's Authorization header to its caller.
- `sign_outs`: which of the console's sessions have been ended.
- `token_service`: making, listing, renewing and revoking tokens.
- `old_names`: the error for the name of a repository that was renamed or deleted.
"""

from ravenna.access.caller import ADMIN, ANONYMOUS, Caller

__all__ = ["ADMIN", "ANONYMOUS", "Caller"]
