"""With this directory on PYTHONPATH, a process and its children run as if the checker had not been built."""

import os
import sys

sys.modules["ravenna.packs._checker"] = None
# Such a server cannot be forked, but its children can. See child_forker.py.
sys.executable = os.environ.pop("TEST_PYTHON_PROXY", sys.executable)
