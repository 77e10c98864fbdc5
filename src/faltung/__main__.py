"""`python -m faltung` is the `faltung` command."""

from faltung._cli import main

if __name__ == "__main__":
    main()
