"""How many nodes each group needs. Nothing here does I/O."""
