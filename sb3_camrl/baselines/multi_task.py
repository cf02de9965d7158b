"""One network that sees the task's id, trained on all tasks' data."""

from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method


class MultiTaskSAC(SharedAlgorithm):
    """SAC with one temperature per task and an equal share of every batch. See docs/baselines/multi-task.md."""

    zoo_name = "mtsac"
    method = shared_method("MultiTaskSAC", algos=("SAC",))


class MultiTaskPPO(SharedAlgorithm):
    """PPO, or A2C, with advantages normalised per task. See docs/baselines/multi-task.md."""

    zoo_name = "mtppo"
    method = shared_method("MultiTaskPPO", algos=("PPO", "A2C"))
