"""`faltung info` and `faltung verify`: what this machine has, and whether Faltung is right on it."""
