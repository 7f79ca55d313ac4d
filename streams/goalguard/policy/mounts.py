"""A policy from the mount snippets of the three single-process plugins whose rules goalguard has."""

from collections.abc import Iterator

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from goalguard.errors import UserError
from goalguard.policy import tree
from goalguard.policy.mistakes import InvalidPolicy, nearest, quote
from goalguard.policy.reader import Reader
from goalguard.policy.writer import show
from goalguard_schemas.policy import Limits

# Each plugin's keys, with what it does when one is left out. Matched against a row's `name` or `id`.
PLUGINS: dict[str, dict[str, object]] = {
    "goal-budget-guard": {"maxGoalRounds": None, "maxUnattendedRounds": None, "maxTokens": None, "dryRun": False},
    "goal-progress-guard": {
        "deferWhileJobsPending": True,
        "deferWhileSubagentsPending": True,
        "maxBarrenRounds": None,
        "maxDeferMs": None,
        "dryRun": False,
    },
    "goal-quiescence": {},
}
_, _PROGRESS, _QUIESCENCE = PLUGINS


class Mounts:
    """The plugins that some patch files mount. A later row changes an earlier one, as in the harness."""

    def __init__(self) -> None:
        self._configs: dict[str, dict[str, object]] = {}
        self._disabled: set[str] = set()
        self._ids: dict[str, str] = {}  # a later row may name its plugin only by an earlier row's id

    def read(self, text: str, source: str) -> None:
        """Takes in one patch file. Give the files in the order in which the harness reads them."""
        reader = Reader()
        for row in (row for document in tree.documents(text, source) for row in _rows(document)):
            id, name = (_text(row.get(key)) for key in ("id", "name"))
            plugin = next((plugin for plugin in PLUGINS if plugin in (name or id)), self._ids.get(id))
            if plugin is None:
                continue
            self._ids[id or plugin] = plugin
            if "config" in row or plugin not in self._configs:
                self._configs[plugin] = PLUGINS[plugin] | _config(reader, plugin, row.get("config"))
            if _text(row.get("disabled")) == "true":
                self._disabled.add(plugin)
            elif "disabled" in row:
                self._disabled.discard(plugin)
        if reader.mistakes:
            raise InvalidPolicy(reader.mistakes, source)

    def policy(self) -> str:
        """The text of a policy file that does what those plugins did."""
        configs = {plugin: config for plugin, config in self._configs.items() if plugin not in self._disabled}
        if not configs:
            raise UserError(f"Found no enabled row that mounts any of {', '.join(PLUGINS)}.")
        dry = [plugin for plugin, config in configs.items() if config.get("dryRun")]
        dry_run = len(dry) == len(configs)
        lines = ["# Converted from the harness's plugin rows.", "limits:"]
        for plugin, config in configs.items():
            # One `dryRun` covers every limit. It must neither stop enforcing a plugin's nor start enforcing another's.
            trial = plugin in dry and not dry_run
            lines.append(f"  # {plugin}" + (" was a dry run, so its limits are commented out" if trial else ""))
            for key, value in config.items():
                if isinstance(value, bool) and key != "dryRun":
                    lines.append(f"  {key}: {show(key, value and not trial)}")
                elif key == "maxDeferMs" and value is None:
                    lines.append("  maxDeferMs: null  # the plugin waits without end; goalguard's default is 30m")
                elif key != "dryRun" and value is not None:
                    lines.append(f"  {'# ' if trial else ''}{key}: {show(key, value)}")
            if plugin == _QUIESCENCE:
                lines.append("  requireQuiescence: true")
        if dry_run:
            lines.append("  dryRun: true")
        unmounted = {_PROGRESS: "deferWhileJobsPending, deferWhileSubagentsPending", _QUIESCENCE: "requireQuiescence"}
        if defaults := [keys for plugin, keys in unmounted.items() if plugin not in configs]:
            lines.append(f"  # Also on, unless you set them to false: {', '.join(defaults)}")
        return "\n".join(lines) + "\n"


def _rows(node: Node) -> Iterator[dict[str, Node]]:
    """Every plugin row of a patch, however deeply it is nested in lists and `insert`."""
    if isinstance(node, SequenceNode):
        for item in node.value:
            yield from _rows(item)
    elif isinstance(node, MappingNode):
        row = {_text(key): value for key, value in tree.pairs(node)}
        yield from _rows(row["insert"]) if "insert" in row else [row]


def _config(reader: Reader, plugin: str, node: Node | None) -> dict[str, object]:
    """A row's settings, checked as the policy's own limits are."""
    if node is None:
        return {}
    known = []
    for key, value in reader.entries(node, "config") or ():
        if key.value in PLUGINS[plugin]:
            known.append((key, value))
        else:
            meant = nearest(key.value, PLUGINS[plugin])
            advice = f"Did you mean {meant}?" if meant else "Remove it."
            reader.note(key, f"{plugin} has no key {quote(key.value)}. {advice}")
    limits = reader.model(Limits, MappingNode(node.tag, known, node.start_mark, node.end_mark), "config")
    return limits.model_dump() if limits else {}


def _text(node: Node | None) -> str:
    return node.value if isinstance(node, ScalarNode) else ""
