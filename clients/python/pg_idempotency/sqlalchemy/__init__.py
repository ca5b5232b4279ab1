"""SQLAlchemy, synchronous or not.

Inside a wrapped handler the engine gives out members of the request's transaction in place of its
pool's connections.  A member's own transaction is a savepoint.
"""
