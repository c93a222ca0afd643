"""Rules of the layout that concern calls, which import-linter cannot see."""

import ast
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]


def calls(*folders):
    """Yields the file, the method's name and the number of arguments of each method call."""
    for file in (file for folder in folders for file in (REPOSITORY / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                yield str(file.relative_to(REPOSITORY)), node.func.attr, len(node.args)


def test_no_management_route_writes_the_ledger():
    writes = ("transact", "write")
    assert {file for file, method, _ in calls("gateway/management") if method in writes} == set()
    assert "lifecycle/service/holds.py" in {
        file for file, method, _ in calls("lifecycle") if method in writes
    }


def test_one_module_renames_tables_in_the_upstream():
    # A path's `rename` takes one argument, and the embedded catalog is the upstream itself.
    found = calls("lifecycle", "workers", "gateway", "cli")
    renaming = {file for file, method, arguments in found if method == "rename" and arguments > 1}
    assert {file for file in renaming if "embedded" not in file} == {"lifecycle/upstream/parking.py"}
