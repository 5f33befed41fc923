"""One suite for each storage interface, run on every back end that implements it."""
