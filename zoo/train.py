"""RL Zoo's train.py with sb3_camrl's algorithms. The same as ``sb3-camrl train``."""

import sys

from sb3_camrl.cli.zoo import train

if __name__ == "__main__":
    train(sys.argv[1:])
