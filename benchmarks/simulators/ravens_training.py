"""A short CAMRL run on all ten Ravens tasks. It shows that training works and how slow it is, not what can be learned.

python -m benchmarks ravens_training CHECKOUT [--steps 30]
"""

import argparse
import time

from stable_baselines3.common.callbacks import BaseCallback

from sb3_camrl import CAMRL, ravens_suite


class Tally(BaseCallback):
    def __init__(self) -> None:
        super().__init__()
        self.episodes, self.successes = 0, 0

    def _on_step(self) -> bool:
        ended = [info for info in self.locals["infos"] if "episode" in info]
        self.episodes += len(ended)
        self.successes += sum(info["is_success"] for info in ended)
        return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    model = CAMRL(ravens_suite(options.checkout), buffer_size=1_000, learning_starts=1, epoch_steps=1, seed=0)
    tally, start = Tally(), time.perf_counter()
    model.learn(options.steps, tally)
    print(f"{model.num_timesteps} steps in {time.perf_counter() - start:.0f} s")
    print(f"{tally.episodes} episodes ended, {tally.successes} in success")
    print("Updates:", {name: each._n_updates for name, each in model.models.items()})
