"""Code generated from proto/ by `make proto`, and the envelope around stored records."""
