"""The pages about what the agents are doing.

- `branches`: the list of branches, and one branch's overlaps. `columns` works out its costly columns.
- `activity`: past and live events, and the charts. `feed` reads the events.
- `agent`: one token's work.
- `cursor`: what a live page remembers between its polls, and when it may do costly work again.

A poll costs about the same however many branches there are, and however fast they move.
"""
