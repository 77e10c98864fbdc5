"""`faltung info`."""


def info() -> None:
    """Describe the CPU and each GPU, with versions and cache folders."""
    from faltung._diagnostics.info import sections

    for heading, facts in sections():
        print(heading, *(f"  {name:20}{value}" for name, value in facts.items()), sep="\n", flush=True)
