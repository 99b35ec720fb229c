"""Rollouts as users write them, as they are compiled and stored, and as they are shown."""
