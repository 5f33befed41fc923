"""The handlers of a replica's requests. They are thin: the packages below them do the work."""
