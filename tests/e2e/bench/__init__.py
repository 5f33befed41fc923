"""`ravenna bench`, the load generator."""
