"""One server process: its settings, the wiring of its roles, its child processes, its health and its logs."""
