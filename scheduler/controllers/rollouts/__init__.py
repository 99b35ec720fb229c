"""The rollout controller. Only `controller` does I/O."""
