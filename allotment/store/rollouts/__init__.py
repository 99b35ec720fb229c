"""Every read and write of a rollout."""
