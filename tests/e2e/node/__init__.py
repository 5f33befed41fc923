"""Running Ravenna: installing, settings, the HTTP server, and clusters."""
