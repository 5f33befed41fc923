"""Who a request comes from, and what they may do."""

from ravenna.access.caller import ADMIN, ANONYMOUS, Caller

__all__ = ["ADMIN", "ANONYMOUS", "Caller"]
