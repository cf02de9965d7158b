"""SB3 policies for an env from ``TaskSet.make_env``, whose observation has the task's one-hot id.

Each kind has a form for SAC, such as ``FiLMPolicy``, and one for PPO and A2C, such as ``FiLMActorCriticPolicy``. They
take the keywords of SB3's ``SACPolicy`` and ``ActorCriticPolicy``. A ``features_extractor_class`` gets the observation
without the task's id. The actor and each critic are separate networks.

The policies also train, save and load under stock SB3. There SAC has one temperature for all tasks, and neither a
gradient rule nor Distral's loss is applied. In a loop of your own, give a policy ``gradients`` and call its
``optimizer_step``.
"""

from sb3_camrl.policies.actor_critic import (
    DistralActorCriticPolicy,
    MultiHeadActorCriticPolicy,
    MultiTaskActorCriticPolicy,
    PCGradActorCriticPolicy,
    SoftModuleActorCriticPolicy,
    YolorActorCriticPolicy,
)
from sb3_camrl.policies.care import CAREActorCriticPolicy, CAREPolicy
from sb3_camrl.policies.film import FiLMActorCriticPolicy, FiLMPolicy
from sb3_camrl.policies.moore import MOOREActorCriticPolicy, MOOREPolicy
from sb3_camrl.policies.paco import PaCoActorCriticPolicy, PaCoPolicy
from sb3_camrl.policies.sac import (
    DistralPolicy,
    MultiHeadPolicy,
    MultiTaskPolicy,
    PCGradPolicy,
    SoftModulePolicy,
    YolorPolicy,
)

# SB3's saved files name these classes by their modules, so the modules keep their names.
__all__ = [
    "CAREActorCriticPolicy",
    "CAREPolicy",
    "DistralActorCriticPolicy",
    "DistralPolicy",
    "FiLMActorCriticPolicy",
    "FiLMPolicy",
    "MOOREActorCriticPolicy",
    "MOOREPolicy",
    "MultiHeadActorCriticPolicy",
    "MultiHeadPolicy",
    "MultiTaskActorCriticPolicy",
    "MultiTaskPolicy",
    "PCGradActorCriticPolicy",
    "PCGradPolicy",
    "PaCoActorCriticPolicy",
    "PaCoPolicy",
    "SoftModuleActorCriticPolicy",
    "SoftModulePolicy",
    "YolorActorCriticPolicy",
    "YolorPolicy",
]
