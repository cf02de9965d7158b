"""SB3 policies for a task-set env: one for SAC, and an actor-critic form for PPO and A2C, of each kind.

SB3's saved files name these classes by their modules, so the modules keep their names.
"""

from sb3_camrl.policies.actor_critic import (
    DistralActorCriticPolicy,
    MultiHeadActorCriticPolicy,
    MultiTaskActorCriticPolicy,
    PCGradActorCriticPolicy,
    SoftModuleActorCriticPolicy,
    YolorActorCriticPolicy,
)
from sb3_camrl.policies.sac import (
    DistralPolicy,
    MultiHeadPolicy,
    MultiTaskPolicy,
    PCGradPolicy,
    SoftModulePolicy,
    YolorPolicy,
)

__all__ = [
    "DistralActorCriticPolicy",
    "DistralPolicy",
    "MultiHeadActorCriticPolicy",
    "MultiHeadPolicy",
    "MultiTaskActorCriticPolicy",
    "MultiTaskPolicy",
    "PCGradActorCriticPolicy",
    "PCGradPolicy",
    "SoftModuleActorCriticPolicy",
    "SoftModulePolicy",
    "YolorActorCriticPolicy",
    "YolorPolicy",
]
