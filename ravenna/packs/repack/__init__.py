"""Making packs from the entries of others. All of it blocks, and so runs off the event loop.

table        the entries of several packs, as arrays
copying      the copy itself, which `verifying` checks
completing   adding the bases that thin packs lack
salvage      keeping what is still needed of condemned packs
pruning      keeping just the objects that a fork needs
"""
