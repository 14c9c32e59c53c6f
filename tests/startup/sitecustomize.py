"""Runs first in each interpreter that a test starts, because conftest.py puts this folder on PYTHONPATH.

The tests start hundreds of workers, kernels and scripts. A third of the time that each spends on importing
torch and on exiting goes to the garbage collector, which searches torch's modules again and again.
"""

import atexit
import gc

gc.set_threshold(50_000, 20, 100)
atexit.register(gc.freeze)
