"""The docs' examples that need Ray, or a simulator which pip cannot install."""

import re

from sb3_camrl import CAMRL
from tests.toys import ROOT


def run_example(naming, n_steps, monkeypatch, page="suites.md"):
    """Run the one example that names this, for fewer steps, and return its variables."""
    blocks = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (example,) = (block for block in blocks if naming in block)
    learn, variables = CAMRL.learn, {}
    monkeypatch.setattr(CAMRL, "learn", lambda model, *_: learn(model, n_steps))
    exec(example, variables)
    return variables
