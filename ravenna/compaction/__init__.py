"""The compactor role: merges, collections, accelerators and the sweep, all outside the serving process."""
