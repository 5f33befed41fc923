"""Who a request comes from."""

from ravenna.access.tokens import Authenticator, Caller

__all__ = ["Authenticator", "Caller"]
