"""The load harness. It reaches a server as any client does, and checks afterwards that nothing was lost."""
