"""The shape that docs/architecture.md describes."""

import ast
import graphlib

import pytest
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl import CAMRL, Independent
from tests.toys import ROOT

# Each may import only from those before it.
LAYERS = (
    "type_aliases curriculum multitask suites updates policies learners training teaching saving exporting algorithm"
)
LAYERS = [
    "version",
    "spelling",
    *LAYERS.split(),
    "baselines",
    "camrl",
    "extensions",
    "registry",
    "report",
    "compare",
    "cli",
]


def imports():
    """By module, all that it imports, at its top or anywhere else."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("sb3_camrl/**/*.py")}
    modules = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    found = {name: set() for name in modules}
    for name, path in modules.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                full_names = (f"{node.module}.{alias.name}" for alias in node.names)
                found[name] |= {full if full in modules else node.module for full in full_names}
    return found


IMPORTS = imports()


def test_imports_point_one_way():
    def layer(module):
        return LAYERS.index(module.split(".")[1]) if "." in module else LAYERS.index("cli") - 0.5  # the package itself

    ours = {name: {each for each in used if each.startswith("sb3_camrl")} for name, used in IMPORTS.items()}
    upward = [(name, each) for name, used in ours.items() for each in used if "." in name and layer(each) > layer(name)]
    assert upward == []
    assert len(list(graphlib.TopologicalSorter(ours).static_order())) == len(ours) > 100  # which raises on a cycle


def test_the_curriculum_knows_nothing_of_sb3_and_only_the_algorithm_of_ray():
    used = {each.split(".")[0] for name, own in IMPORTS.items() if ".curriculum" in name for each in own}
    assert "numpy" in used and not used & {"stable_baselines3", "sb3_contrib", "torch", "gymnasium"}
    users = {name for name, own in IMPORTS.items() if ".ray" not in name and any(".ray" in each for each in own)}
    assert {name.split(".")[1] for name in users} == {"algorithm", "compare"}


def test_the_trunk_is_one_class():
    assert [cls.__mro__.index(BaseAlgorithm) for cls in (CAMRL, Independent)] == [2, 2]


@pytest.mark.parametrize("entry", (ROOT / "tests" / "quick.txt").read_text().splitlines())
def test_the_quick_tier_names_tests_that_exist(entry):
    path, _, test = entry.partition("::")
    assert (ROOT / path).exists()
    assert not test or f"def {test}(" in (ROOT / path).read_text()
