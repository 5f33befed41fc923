"""With this directory on PYTHONPATH, a process and its children run as if the checker had not been built."""

import sys

sys.modules["ravenna.packs._checker"] = None
