"""Mutation testing of the pure guard and ledger: python -m tests.mutation.core [PART OF A FILE NAME]

Each mutant is one small change to one file. It is imported in a forked process and played the tests of `tests/core`.
Prints the survivors, and exits 0 only if at least 95% were killed.
"""

import ast
import copy
import importlib.machinery
import os
import signal
import sys
from pathlib import Path

import pytest  # noqa: F401  (these are loaded once, before the forks)
import yaml  # noqa: F401

import goalguard.control
import goalguard_schemas.decisions
import goalguard_schemas.ledger
import goalguard_schemas.wire  # noqa: F401

ROOT = Path(goalguard.control.__file__).parent
SECONDS = 60
SWAPS = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.FloorDiv, ast.FloorDiv: ast.Mult, ast.Mod: ast.Mult,
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn, ast.NotIn: ast.In, ast.And: ast.Or, ast.Or: ast.And,
}  # fmt: skip
NAMES = {"min": "max", "max": "min", "any": "all", "all": "any"}


def changes(node):
    """What could stand in the place of one node."""

    def like(**fields):
        other = copy.copy(node)
        vars(other).update(fields)
        return other

    match node:
        case ast.BinOp() | ast.AugAssign() | ast.BoolOp() if type(node.op) in SWAPS:
            yield like(op=SWAPS[type(node.op)]())
        case ast.Compare():
            for i, op in enumerate(node.ops):
                yield like(ops=[*node.ops[:i], SWAPS[type(op)](), *node.ops[i + 1 :]])
        case ast.UnaryOp():
            yield node.operand
        case ast.Constant(value=bool()):
            yield like(value=not node.value)
        case ast.Constant(value=int()):
            yield like(value=node.value + 1)
        case ast.Name() if node.id in NAMES:
            yield like(id=NAMES[node.id])
        case ast.If() | ast.IfExp():
            yield like(test=ast.UnaryOp(ast.Not(), node.test))
    if isinstance(node, ast.AugAssign | ast.Delete | ast.Break | ast.Continue) or changes_state(node):
        yield ast.Pass()


def changes_state(node):
    if isinstance(node, ast.Assign):
        return any(isinstance(part, ast.Attribute | ast.Subscript) for t in node.targets for part in ast.walk(t))
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)


def mutants(path):
    """Leaves out decorators and the defaults of table records, which the steps overwrite."""
    tree = ast.parse(path.read_text("utf-8"))
    parents = [tree]
    while parents:
        parent = parents.pop()
        for name, value in ast.iter_fields(parent):
            children = value if isinstance(value, list) else [value]
            for i, child in enumerate(children):
                declared = isinstance(parent, ast.ClassDef) and isinstance(child, ast.AnnAssign)
                if not isinstance(child, ast.AST) or name == "decorator_list" or declared:
                    continue
                parents.append(child)
                for other in changes(child):
                    setattr(parent, name, [*value[:i], other, *value[i + 1 :]] if isinstance(value, list) else other)
                    yield child, other, ast.fix_missing_locations(tree)
                    setattr(parent, name, value)


def run_tests():
    from tests.core import test_properties, test_scenarios

    for path in test_scenarios.SCENARIOS:
        test_scenarios.test_scenario(path)
    for name, test in vars(test_properties).items():
        if name.startswith("test_"):
            for arguments in [(seed,) for seed in range(3)] if test.__code__.co_argcount else [()]:
                test(*arguments)


def passes(path=None, tree=None):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    signal.alarm(SECONDS)
    loader = importlib.machinery.SourceFileLoader
    get_code = loader.get_code
    loader.get_code = lambda self, name: (
        compile(tree, self.path, "exec") if self.path == str(path) else get_code(self, name)
    )
    try:
        run_tests()
    except BaseException:
        os._exit(1)
    os._exit(0)


def main(only=""):
    if not passes():
        sys.exit("The tests fail with no mutant.")
    killed = total = 0
    for path in sorted([*(ROOT / "guard").rglob("*.py"), *(ROOT / "ledger").rglob("*.py")]):
        for node, other, tree in mutants(path) if only in str(path) else ():
            total += 1
            if passes(path, tree):
                was, now = (ast.unparse(part).partition("\n")[0][:90] for part in (node, other))
                print(f"{path.relative_to(ROOT)}:{node.lineno}: {was}  ->  {now}", flush=True)
            else:
                killed += 1
    print(f"{killed} of {total} mutants killed: {killed / total:.1%}")
    sys.exit(killed < 0.95 * total)


if __name__ == "__main__":
    main(*sys.argv[1:])
