"""The tests. CONTRIBUTING.md says how to run them.

unit/        One part of the package at a time, in the test's own process, with no socket and no server.
contract/    One suite for each interface, run on every back end.
e2e/         Real servers, with stock git and the `ravenna` command as their clients.
simulation/  The real storage code on a simulated machine, with seeded schedules and faults.
chaos/       A real cluster whose processes are killed, paused and cut off.
fuzz/        Fuzzers for the parsers and the pack checkers.
support/     What the tests share. conftest.py makes fixtures of it.
"""
