"""Every rule of the engine: what runs next, what a failure leads to, what may be committed.

Nothing here does I/O, starts a thread, takes a lock or reads a clock. The engine calls it under one
lock and passes the time; the simulation in the tests drives the same code from a seed.
"""
