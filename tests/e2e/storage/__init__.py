"""Stored data: maintenance, crashes, recovery, upgrades, and faults of the stores."""
