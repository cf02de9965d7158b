"""The algorithms by the names that RL Zoo, the command line and saved files know them by."""

from typing import Any

from sb3_camrl.baselines.distral import Distral
from sb3_camrl.baselines.independent import Independent
from sb3_camrl.baselines.multi_task import MultiTaskPPO, MultiTaskSAC
from sb3_camrl.baselines.pcgrad import PCGrad
from sb3_camrl.baselines.soft_module import SoftModule
from sb3_camrl.camrl import CAMRL

ALGORITHMS: dict[str, Any] = {
    algorithm.zoo_name: algorithm
    for algorithm in (CAMRL, Independent, MultiTaskSAC, MultiTaskPPO, Distral, PCGrad, SoftModule)
}
