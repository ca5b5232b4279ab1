package idempotency_test

import (
	"cmp"
	"os"
	"os/exec"
	"sync"
	"testing"

	"pg-idempotency/idempotency"
	"pg-idempotency/idempotency/internal/pgtest"
)

func TestTheEmbeddedScriptIsCurrent(t *testing.T) {
	if string(must(exec.Command("../../src/portable/build").Output())) != idempotency.PortableSQL {
		t.Error("portable.sql is out of date: run go generate in clients/go")
	}
}

func TestInstall(t *testing.T) {
	name, drop := pgtest.CreateDatabase()
	defer drop()
	db := must(idempotency.Open(background, "dbname="+name+" default_transaction_isolation=serializable"))
	defer db.Close()

	editions := make([]idempotency.Edition, 3)
	var group sync.WaitGroup
	for i := range editions {
		group.Go(func() { editions[i] = must(db.Install(background)) })
	}
	group.Wait()
	edition := cmp.Or(idempotency.Edition(os.Getenv("EDITION")), editions[0])
	equal(t, editions, []idempotency.Edition{edition, edition, edition})

	if edition == idempotency.Extension {
		must(db.Exec(background, "UPDATE pg_extension SET extversion = '1.1.0' WHERE extname = 'idempotency'"))
		mentions(t, errorOf(db.Install(background)), "ALTER EXTENSION idempotency UPDATE")
		must(db.Exec(background, "UPDATE pg_extension SET extversion = '1.10.0' WHERE extname = 'idempotency'"))
		equal(t, must(db.Install(background)), edition)
		return
	}
	must(db.Exec(background, "DROP SCHEMA public CASCADE; CREATE SCHEMA public"))
	equal(t, must(db.Install(background)), edition)
	must(db.Exec(background, "SELECT idem_http_final()"))

	// A later version is left as it is.
	must(db.Exec(background, "CREATE OR REPLACE FUNCTION idem_store.portable_version() RETURNS text RETURN '1.10.0'"))
	equal(t, must(db.Install(background)), edition)
	var version string
	check(db.QueryRow(background, "SELECT idem_store.portable_version()").Scan(&version))
	equal(t, version, "1.10.0")
}
