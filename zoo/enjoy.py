"""RL Zoo's enjoy.py with sb3_camrl's algorithms. The same as ``sb3-camrl enjoy``."""

import sys

from sb3_camrl.cli.zoo import enjoy

if __name__ == "__main__":
    enjoy(sys.argv[1:])
