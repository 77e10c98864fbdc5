"""import-linter holds the layers, but cannot see an import by string. No cycle hides behind one."""

import ast
import graphlib
from pathlib import Path

import faltung

ROOT = Path(faltung.__file__).parent.parent
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in (ROOT / "faltung").rglob("*.py")
}
# Modules that take the names from another's table: the package that those lie in, and that other module.
TABLES = {
    "faltung._routes.dispatch": ("faltung._routes", "faltung._arrays"),
    "faltung._files.formats": ("faltung._files.formats", "faltung._files.formats.names"),
}


def strings_in(tree):
    return {
        node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and type(node.value) is str
    }


def imported_by(module):
    """At any depth of nesting; and by string, any module of its package that it has the name of."""
    found = set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            named = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in TREES else node.module for name in named}
    strings = strings_in(TREES[module])
    found |= {name for name in strings | {f"{module}.{each}" for each in strings} if "." in name}
    if module in TABLES:
        package, table = TABLES[module]
        found |= {f"{package}.{name}" for name in strings_in(TREES[table])}
    return found & TREES.keys() - {module}


def test_no_module_imports_itself_by_way_of_others():
    graph = {module: imported_by(module) for module in TREES}
    assert "faltung._routes.lazy" in graph["faltung._routes.dispatch"]
    assert "faltung._files.formats.tiff" in graph["faltung._files.formats"]
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(TREES)
