"""Imports run one way, in the order that the manual gives."""

import ast
import importlib.util
import re


def imports(path, package):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((node, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((node, f"{module}.{alias.name}") for alias in node.names)


def test_imports_run_one_way(root):
    rows = re.findall(r"^\| \d \| (.*?) \|", (root / "docs/architecture.md").read_text(), re.M)
    order = re.findall(r"`(\w+)`", " ".join(rows))
    wrong = []
    for rank, own in enumerate(order):
        for path in (root / "src/partialbayes" / own).glob("*.py"):
            for node, name in imports(path, f"partialbayes.{own}"):
                top, other, *_ = [*name.split("."), None]
                drawing = other == "plots" and node.col_offset > 0
                backwards = top == "partialbayes" and other in order[rank + 1 :] and not drawing
                if backwards or (top in ("jax", "blackjax") and own != "engine"):
                    wrong.append(f"{own}/{path.name} imports {name}")
    assert len(order) == 13
    assert not wrong
