"""`ravenna check`, and its runner."""
