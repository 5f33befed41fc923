"""Real processes are killed, paused and cut off while clients race, and the history is checked."""
