"""Front ends. Each knows one interface's conventions, and nothing of devices or algorithms."""
