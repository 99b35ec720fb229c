"""Launch rollouts, and watch and control them."""
