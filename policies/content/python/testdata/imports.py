"""Prints, as JSON lines, what ast finds in each source file below a folder, or else in the standard library."""

from __future__ import annotations

import ast
import json
import sys
import sysconfig
import warnings
from pathlib import Path


def imports(tree: ast.AST) -> dict[str, list[str]]:
    modules: set[str] = set()
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            modules.add(module)
            names.update(module + ("." if node.module else "") + alias.name for alias in node.names)
    return {"modules": sorted(modules), "names": sorted(names)}


def main() -> None:
    warnings.simplefilter("ignore")
    root = Path(sys.argv[1] if len(sys.argv) > 1 else sysconfig.get_path("stdlib"))
    for path in sorted(root.rglob("*.py")):
        if "site-packages" in path.relative_to(root).parts:
            continue
        try:
            found = imports(ast.parse(path.read_bytes()))
        except (SyntaxError, ValueError):
            print(json.dumps({"path": str(path), "invalid": True}))
        else:
            print(json.dumps({"path": str(path), **found}))


if __name__ == "__main__":
    main()
