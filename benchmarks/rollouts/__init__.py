"""Rollouts beside ansible-playbook, as facts and targets grow."""
