"""The scripts behind the figures in docs/. `python -m benchmarks` lists them."""

import os
import sys

CHECKOUT_VARIABLE = "SB3_CAMRL_BENCHMARK_CHECKOUT"
"""Tells a new process which checkout to import sb3_camrl from."""

# Only now, or that checkout's benchmarks would be imported in place of these.
if checkout := os.environ.get(CHECKOUT_VARIABLE):
    sys.path.insert(0, checkout)
