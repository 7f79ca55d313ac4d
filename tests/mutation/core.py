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
from functools import partial
from pathlib import Path

import goalguard

ROOT = Path(goalguard.__file__).parent
TESTS = Path(__file__).parents[1] / "core"
PASSED_OVER = ("test_novelty", "test_promise")  # the first uses none of this code, and the second is too slow
SEEDS = 2  # of each property test
RELOADED = ("goalguard.guard", "goalguard.ledger", "goalguard.client", "goalguard.simulation", "tests.core.")
CPU_SECONDS = 20  # several times what all the checks take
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


def checks():
    """Each test of the core, with each of its cases. They are called without pytest, which takes seconds to start."""
    found = []
    for path in sorted(TESTS.glob("test_*.py")):
        if path.stem in PASSED_OVER:
            continue
        for name, test in vars(importlib.import_module(f"tests.core.{path.stem}")).items():
            if name.startswith("test_"):
                found += [partial(test, **arguments) for arguments in cases(test)]
    return found


def cases(test):
    """The arguments that its `parametrize` mark gives it, if it has one."""
    if not hasattr(test, "pytestmark"):
        return [{}]
    [mark] = test.pytestmark
    names, values = mark.args
    if names == "seed":
        values = values[:SEEDS]
    if isinstance(names, str):
        return [{names: value} for value in values]
    rows = (getattr(value, "values", value) for value in values)  # some are wrapped in `pytest.param`
    return [dict(zip(names, row, strict=True)) for row in rows]


def load_mutant(path, tree):
    loader = importlib.machinery.SourceFileLoader
    get_code = loader.get_code
    loader.get_code = lambda self, name: (
        compile(tree, self.path, "exec") if self.path == str(path) else get_code(self, name)
    )
    for name in [name for name in sys.modules if name.startswith(RELOADED)]:
        del sys.modules[name]


def first_failure(path, tree, order):
    """The check that fails, or None. A mutant that cannot be loaded, or that hangs, fails the first."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return None if code == 0 else order[max(code, 1) - 1]
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    place = 1
    try:
        load_mutant(path, tree)
        found = checks()
        for place, index in enumerate(order, 1):  # noqa: B007
            found[index]()
    except BaseException:
        os._exit(place)
    os._exit(0)


def main(only=""):
    order = list(range(len(checks())))  # and loads the libraries, once for all the forks
    killed = total = 0
    for path in sorted([*(ROOT / "guard").rglob("*.py"), *(ROOT / "ledger").rglob("*.py")]):
        if only not in str(path):
            continue
        if first_failure(path, ast.parse(path.read_bytes()), order) is not None:
            sys.exit(f"The tests fail with {path} unchanged.")
        for node, other, tree in mutants(path):
            total += 1
            if (killer := first_failure(path, tree, order)) is None:
                was, now = (ast.unparse(part).partition("\n")[0][:90] for part in (node, other))
                print(f"{path.relative_to(ROOT)}:{node.lineno}: {was}  ->  {now}", flush=True)
            else:
                killed += 1
                order.insert(0, order.pop(order.index(killer)))  # likely to kill the next one too
    print(f"{killed} of {total} mutants killed: {killed / total:.1%}")
    sys.exit(killed < 0.95 * total)


if __name__ == "__main__":
    main(*sys.argv[1:])
