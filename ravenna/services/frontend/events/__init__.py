"""Changes of refs, which a frontend reads from Ref-CAS once for all of its subscribers.

service     the Events service of the API: Watch and History
feed        one repository's newest changes, shared by its subscribers
batches     a subscriber's cursor, and the cutting of changes into messages
filters     the filters of a request for history, as a query
redaction   what an outsider may see of past events
sse         Watch as server-sent events
"""
