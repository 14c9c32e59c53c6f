"""The progress bar of long jobs. It goes to standard error, and `TQDM_DISABLE=1` hides it."""

import threading

from tqdm import tqdm


class ProgressBar(tqdm):
    """A bar without tqdm's own thread and process lock, which would fix the start method of workers."""

    monitor_interval = 0


ProgressBar.set_lock(threading.RLock())
