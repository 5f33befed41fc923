"""The repositories that a replica has open, and the admission of requests to them."""
