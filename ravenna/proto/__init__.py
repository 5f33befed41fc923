"""Code generated from proto/ by `make proto`, and what goes with it: envelopes, pages and spellings."""
