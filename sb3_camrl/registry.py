"""The algorithms by the names that RL Zoo, the command line and saved files know them by."""

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.baselines.distral import Distral
from sb3_camrl.baselines.gradients import CAGrad, GradNorm, PCGrad
from sb3_camrl.baselines.independent import Independent
from sb3_camrl.baselines.multi_task import MultiTaskPPO, MultiTaskSAC
from sb3_camrl.baselines.networks import CARE, MOORE, FiLM
from sb3_camrl.baselines.paco import PaCo
from sb3_camrl.baselines.soft_module import SoftModule
from sb3_camrl.camrl import CAMRL

_SHARED = MultiTaskSAC, MultiTaskPPO, Distral, PCGrad, SoftModule, CARE, PaCo, MOORE, FiLM, GradNorm, CAGrad
ALGORITHMS: dict[str, type[MultiTaskAlgorithm]] = {
    algorithm.zoo_name: algorithm for algorithm in (CAMRL, Independent, *_SHARED)
}
