"""From the arguments of one call to a problem, and from the winning bid to a result."""
