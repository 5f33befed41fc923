"""What the process from which `forked.py` forks imports, once for all of its children."""

import gc

import ravenna.cli
import ravenna.cli.config
import ravenna.mirror.forge.pull
import ravenna.mirror.forge.push
import ravenna.mirror.rsync.sync
import ravenna.services.node.offline
import ravenna.services.node.serve  # noqa: F401

gc.freeze()  # Otherwise each child's first collection would touch, and so copy, all of that memory.
