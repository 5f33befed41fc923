"""Landing: put commits onto a branch that many want to move, in order and with no race."""
