"""Retrying clients against servers that keep failing, and a check of all that they were told.

Sixteen clients share the keys, and each retries until it has a response.  Keys are plain, signed
webhooks, leases of three steps, or batches of messages.  Most expire while they are still being
sent.  Transactions run at all three isolation levels, and some use savepoints or commit in two
phases.  Clients also misbehave: they roll back, commit without completing, send another body,
abandon a lease, or carry on after it has lapsed.

In a failover the synchronous standby is promoted while the old primary is still taking requests,
so that the old one has commits which the new one lacks.  The seed fixes the random choices but not
the timing, so two runs with one seed differ.

The violations that checker.py reports:

effect twice, step skipped   in one life of a key, a step did not happen once and in order
granted twice                a client got "new" during a key's life, even if it then rolled back
effect lost                  a commit that both servers acknowledged is missing at the end
effect without a key         work survived a rollback, or committed with its reservation open
replay differs               it is not the first response or, after a redaction, its status alone
replay without an effect     a response was replayed for work that is not there
message dropped              idem_once() withheld a message that nobody had handled within its ttl
key overlooked               idem_lookup() said "absent" of a live key that had been acknowledged
life too short,
replay after expiry          the ttl was not kept
wrong outcome                such as a replay for another body
key stuck                    no response in 60 s, or a lease, lock or expired row is left at the end
unexpected error             one that no fault, and no documented difference, explains
"""
