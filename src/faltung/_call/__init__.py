"""What a call means: its arguments checked, and resolved into data that every layer below can read."""
