"""What the tests share.

With real processes: server.py (start here), launch.py, forked.py and cluster.py for Ravenna itself; etcd.py,
clouds.py, forge.py and rsyncd.py for the servers around it; network.py and relay.py for faults between them.
etcd_release.py makes the installed etcd act as another release.

In the test's own process: site.py (start here), over the stores of memory.py; garbage.py, edits.py, races.py
and tokens.py for common steps on a site.

Git data made by hand, with no code of the product: packs.py (start here), fetches.py and histories.py.
"""
