"""How the processes of one installation find, trust and call each other."""
