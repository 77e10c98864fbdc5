"""The drop-ins under SciPy's own names. `import faltung` loads only `switch`, and so not SciPy."""
