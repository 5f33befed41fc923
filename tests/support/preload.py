"""What the processes from which forked.py and child_forker.py fork import, once for all of their children."""

import gc

import ravenna.cli
import ravenna.cli.config
import ravenna.mirror.forge.pull
import ravenna.mirror.forge.push
import ravenna.mirror.rsync.sync
import ravenna.services.node.compactor_process
import ravenna.services.node.offline
import ravenna.services.node.serve  # noqa: F401

gc.freeze()  # Otherwise each child's first collection would touch, and so copy, all of that memory.
