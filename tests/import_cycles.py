"""Fails if modules of a crate import each other in a cycle.

At each level of a crate, the modules of one folder must import in one direction. A re-exported name counts as an import
of the module that defines it. A module may use what its parent defines.
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]
# The cache's keys leave these out (see engine/build.rs), so nothing that computes a cached result may import them.
READERS = {"report": {"workflows", "cli"}, "cli": set()}


def expand(tree: str) -> Iterator[list[str]]:
    """The paths in the tree of a `use`."""
    if group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        items = ",".join(group[1] + item.strip() for item in group[2].split(",") if item.strip())
        yield from expand(tree[: group.start()] + items + tree[group.end() :])
    else:
        yield from (path.split(" as ")[0].strip().split("::") for path in tree.split(","))


def paths(source: str) -> list[list[str]]:
    """What a file names in `use` items and in its code, without its tests and comments."""
    code = re.sub(r"//.*", "", source.split("#[cfg(test)]\nmod tests {")[0])
    use = r"\buse\s+([^;]+);"
    inline = re.findall(r"\b(?:crate|super)(?:::\w+)+", re.sub(use, "", code))
    return [path for tree in re.findall(use, code) + inline for path in expand(tree)]


def resolve(named: dict[Module, list[list[str]]], module: Module, path: list[str]) -> Module | None:
    """The module that defines what `path` names in `module`, or None if that is in another crate."""
    for place, part in enumerate(path):
        if part in ("crate", "super", "self"):
            module = {"crate": (), "super": module[:-1], "self": module}[part]
        elif (*module, part) in named:
            module = (*module, part)
        elif place == 0:
            return None
        else:
            origin = next((other for other in named[module] if other[-1] == part), None)
            # Without this module's imports, so that a name which it also uses itself is not followed for ever.
            return resolve({**named, module: []}, module, origin) if origin else module
    return module


def faults(crate: Path) -> Iterator[str]:
    named: dict[Module, list[list[str]]] = defaultdict(list)
    for file in sorted(crate.rglob("*.rs")):
        parts = file.relative_to(crate).with_suffix("").parts
        if parts[-1] not in ("main", "tests"):
            named[parts[:-1] if parts[-1] in ("mod", "lib") else parts] += paths(file.read_text())
    imports: dict[str, set[str]] = defaultdict(set)
    for module, own in list(named.items()):
        for other in filter(None, (resolve(named, module, path) for path in own)):
            if depth := next((at + 1 for at, (a, b) in enumerate(zip(module, other, strict=False)) if a != b), 0):
                imports["::".join(module[:depth])].add("::".join(other[:depth]))
    for reader, allowed in READERS.items():
        yield from (f"{name} imports {reader}" for name in imports.keys() - allowed if reader in imports[name])
    while True:
        try:
            return graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            imports[cycle[0]].remove(cycle[1])
            yield " imports ".join(cycle)


if __name__ == "__main__":
    root = Path(__file__).parent.parent / "engine"
    found = [f"{crate.relative_to(root.parent)}: {fault}" for crate in sorted(root.glob("**/src")) for fault in faults(crate)]
    sys.exit("\n".join(found) or None)
