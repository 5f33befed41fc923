"""On PYTHONPATH, this puts a process's clock a month ahead."""

import time

_true_time = time.time
time.time = lambda: _true_time() + 30 * 86400
