"""`python -m ravenna` is the `ravenna` command."""

from ravenna.cli import main

main()
