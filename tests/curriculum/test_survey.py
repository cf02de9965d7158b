"""When a report shows what a callback has done to a model."""

import pytest
from stable_baselines3.common.callbacks import ConvertCallback

from sb3_camrl import Directive
from sb3_camrl.training import survey
from tests.toys import Aim, small


@pytest.mark.parametrize(
    ("large", "pools", "hook_is_seen"), [(False, [], True), (True, [], False), (True, [["c", "d"]], True)]
)
def test_a_large_set_is_searched_for_hooks_only_in_its_pools_and_between_calls(monkeypatch, large, pools, hook_is_seen):
    monkeypatch.setattr(survey, "MAX_ALWAYS_SEARCHED", 3 if large else 4)

    class Pooler:
        def direct(self, report):
            return Directive(pools=pools if report.kin[3] >= 0 else [])

    model, classes = small("A2C", dict.fromkeys("abcd", Aim), director=Pooler()), []

    def meddle(*_):
        if not classes:
            model.models["b"].gamma = 0.5
            model.models["d"].policy.action_net.register_forward_hook(lambda *_: None)
        classes.append(model.report().kin)
        return True

    model.learn(200, ConvertCallback(meddle))
    assert classes[0][:3] == [0, 1, 0] and classes[-1] == [0, 1, 0, -1 if hook_is_seen else 0]
    assert model.report().kin == [0, 1, 0, -1]
