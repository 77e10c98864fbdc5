"""`faltung bench`: rows of problems, each checked and then timed beside a copy and other libraries.

rows/ (cases and targets) -> run (prepare in threads) -> race (check, time) -> result -> table, chart
"""
