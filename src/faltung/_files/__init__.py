"""What `faltung apply` does: files in, one filter, a file out. Nothing else in the package imports this."""
