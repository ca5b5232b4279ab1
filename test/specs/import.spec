# An import or a redaction against a request for the same key: there is never a second payment.

teardown { SELECT idem_reset() >= 0 AS clean; }

session request
setup { BEGIN; }
step reserve { SELECT outcome, body FROM idem_reserve('s', 'k', 'request'); }
step complete { SELECT idem_complete('s', 'k', 201, 'ours') IS NOT NULL AS stored; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session admin
setup { BEGIN; }
step import { SELECT idem_import('s', 'k', 200, 'theirs'); }
step redact { SELECT idem_redact('s'); }
step done { COMMIT; }
step undone { ROLLBACK; }

session eraser
step redact_too { SELECT idem_redact('s', 'k'); }

session reader
step look { SELECT outcome, status, body FROM idem_lookup('s', 'k'); }

permutation reserve import complete commit import done look
permutation reserve import rollback import done look
permutation import reserve done reserve commit
permutation import undone reserve complete commit look

# A retry replays throughout a redaction, and a second redaction looks again after waiting.
permutation reserve complete commit redact look reserve redact_too done reserve
permutation reserve complete commit redact redact_too undone look
