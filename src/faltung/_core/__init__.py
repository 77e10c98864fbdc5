"""What every device shares: the canonical problem, the planner, and methods made of other methods."""
