"""The real engine on a virtual clock."""
