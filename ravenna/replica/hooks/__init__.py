"""Webhooks: subscribers of a repository's log, which post each move of a ref to another server.

They run on replicas, since a delivery describes commits. No write knows of them or waits for them.

    dispatcher   starts the hooks whose repositories have changed
    sender       one hook at work: reads the log, and delivers in order
    lease        the right to send for a hook, and the saving of its position
    store        hooks in the catalog
    commits      the commits that a move brought
    payloads     the bodies and headers of deliveries
    receiver     the HTTP requests
    addresses    which URLs and addresses a hook may have
"""
