"""A learner whose actor moves by a line search: ``TRPO``. Its pull is in ``hook.py``."""

from sb3_camrl.learners.on_policy import OnPolicyLearner


class TrustRegionLearner(OnPolicyLearner):
    def passes(self, batch_size: int) -> list[int]:
        """The actor takes the whole rollout at once."""
        return [len(self.own_rows), *[batch_size] * self.model.n_critic_updates]

    @property
    def least_own_rows(self) -> int:
        return 2 * self.model.sub_sampling_factor

    def train(self) -> None:
        """The search gives the weights new memory. They go back to the old, of which a pool holds views."""
        old_memory = {parameter: parameter.data for parameter in self.model.policy.parameters()}
        try:
            super().train()
        finally:
            for parameter, memory in old_memory.items():
                parameter.data = memory.copy_(parameter.data)
        logger = self.model.logger
        logger.record("train/policy_loss", -logger.name_to_value["train/policy_objective"])
