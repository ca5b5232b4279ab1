// Package pgtest gives tests a PostgreSQL server.
package pgtest

import (
	"context"
	"crypto/rand"
	"log"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

// Run runs the tests in a new database, to which it points libpq's variables. The server is the
// one that PGHOST names if IDEM_TEST_SERVER is set, and otherwise one that it starts and stops.
func Run(m *testing.M, setUp func() error) {
	if os.Getenv("IDEM_TEST_SERVER") == "" {
		defer startServer()()
	}
	name, drop := CreateDatabase()
	defer drop()
	check(os.Setenv("PGDATABASE", name))
	check(setUp())
	m.Run()
}

// CreateDatabase returns the name of an empty database, and a function that drops it.
func CreateDatabase() (name string, drop func()) {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, "")
	check(err)
	name = "go_" + strings.ToLower(rand.Text())
	_, err = conn.Exec(ctx, "CREATE DATABASE "+name)
	check(err)
	return name, func() {
		defer conn.Close(ctx)
		_, err := conn.Exec(ctx, "DROP DATABASE "+name+" WITH (FORCE)")
		check(err)
	}
}

func startServer() (stop func()) {
	config := os.Getenv("PG_CONFIG")
	if config == "" {
		config = "pg_config"
	}
	programs, err := exec.Command(config, "--bindir").Output()
	check(err)
	folder, err := os.MkdirTemp("", "idempotency-go-")
	check(err)

	var process syscall.SysProcAttr
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root.
		account, err := user.Lookup("nobody")
		check(err)
		uid, _ := strconv.Atoi(account.Uid)
		gid, _ := strconv.Atoi(account.Gid)
		process.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		check(os.Chown(folder, uid, gid))
	}
	run := func(program string, arguments ...string) {
		command := exec.Command(filepath.Join(strings.TrimSpace(string(programs)), program), append(arguments, "-D", "data")...)
		command.Dir, command.SysProcAttr = folder, &process
		if output, err := command.CombinedOutput(); err != nil {
			log.Panicf("%s: %v\n%s", program, err, output)
		}
	}
	for name, value := range map[string]string{"PGHOST": folder, "PGPORT": "5432", "PGUSER": "postgres", "PGDATABASE": "postgres"} {
		check(os.Setenv(name, value))
	}
	run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
	run("pg_ctl", "start", "-l", "log", "-o", "-F -h '' -k "+folder)
	return func() {
		run("pg_ctl", "stop", "-m", "immediate")
		check(os.RemoveAll(folder))
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
