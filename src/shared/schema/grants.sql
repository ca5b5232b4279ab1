CREATE TABLE idem_store.grants (role regrole PRIMARY KEY);
COMMENT ON TABLE idem_store.grants IS 'roles that idem_grant() has let in';

