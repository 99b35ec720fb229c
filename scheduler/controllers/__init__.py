"""What compares the wanted with the actual, and makes ordinary jobs to close the gap."""
