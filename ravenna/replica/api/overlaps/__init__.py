"""Find the other work that touches the same files as a branch."""
