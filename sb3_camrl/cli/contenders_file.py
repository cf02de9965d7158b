"""The file of ``compare --contenders``, as people type it."""

from pathlib import Path
from typing import Any

import yaml

from sb3_camrl.cli.conf_file import NumberLoader, checked_settings, read_yaml
from sb3_camrl.type_aliases import Keywords

_MERGE = "tag:yaml.org,2002:merge"


class _Loader(NumberLoader):
    """Keys are text, also "no" and "0.10", and one that is there twice is refused where PyYAML keeps the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is there twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return node


def read_entries(path: Path) -> dict[str, Keywords]:
    entries = read_yaml(path, _Loader)
    if not isinstance(entries, dict) or not entries:
        raise ValueError(f"{path} must map names to entries, such as 'uniform: {{class: camrl, use_planner: false}}'.")
    return {name: checked_settings(path, name, {} if entry is None else entry) for name, entry in entries.items()}
