"""The baselines that are multi-task SAC or PPO on a network of their own."""

from sb3_camrl.baselines.shared import SharedAlgorithm, shared_method


class CARE(SharedAlgorithm):
    """CARE (Sodhani et al. 2021, arXiv 2102.06177). See docs/baselines/networks.md."""

    zoo_name = "care"
    method = shared_method("CARE", network="CAREPolicy")


class MOORE(SharedAlgorithm):
    """MOORE (Hendawy et al. 2024, arXiv 2311.11385). See docs/baselines/networks.md."""

    zoo_name = "moore"
    method = shared_method("MOORE", network="MOOREPolicy")


class FiLM(SharedAlgorithm):
    """FiLM (Perez et al. 2018, arXiv 1709.07871). See docs/baselines/networks.md."""

    zoo_name = "film"
    method = shared_method("FiLM", network="FiLMPolicy")
