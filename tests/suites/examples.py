"""The docs' examples that need a simulator which pip cannot install."""

import re

from sb3_camrl import CAMRL
from tests.toys import ROOT


def run_example(naming, n_steps, monkeypatch):
    """Run the one example that names this, for fewer steps, and return its variables."""
    blocks = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "suites.md").read_text(), re.DOTALL)
    (example,) = (block for block in blocks if naming in block)
    learn, variables = CAMRL.learn, {}
    monkeypatch.setattr(CAMRL, "learn", lambda model, _: learn(model, n_steps))
    exec(example, variables)
    return variables
