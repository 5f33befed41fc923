"""`ravenna check run`: test the candidates of a repository's merge queues, with no CI server.

A runner reaches the server as any client does. It keeps nothing that matters: what is being tested, and by
whom, is in the statuses. So runners need not know of each other, and any may die.

The command that it runs is agents' code. Only the runner's own process ever holds the token, and a fault of
the runner is never reported as a result.

In reading order:

- `runner`: follows the queues, and gives candidates to its jobs.
- `board`: which candidate to take next, and which to stop. It is pure.
- `claim`: the `pending` status by which runners share the work, and the result that replaces it.
- `job`: tests one candidate, and tells a change's failure from the runner's.
- `store`: what has been fetched, for all jobs. `checkout`: one job's files. `local_git` runs git for both.
- `command`: runs the user's command, and ends its processes. `secrecy` keeps the token from it.
"""
