package idempotency

import (
	"context"
	_ "embed" // for the script
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

//go:generate sh -c "../../src/portable/build > portable.sql"

// PortableSQL is the script that installs or updates the portable edition, for a migration tool.
//
//go:embed portable.sql
var PortableSQL string

// version is in the script's first line.
var version = regexp.MustCompile(`\d+(\.\d+)+`).FindString(PortableSQL)

// An Edition is one of the two implementations of the SQL functions.
type Edition string

// The editions.
const (
	Extension Edition = "extension" // in C
	Portable  Edition = "portable"  // in PL/pgSQL, for any server
)

// Install keeps the edition that the database has, and updates it if it is the portable one. With
// neither, it installs the extension where the server offers it, and otherwise the portable
// edition. Any number of processes may call it at once.
func (db *DB) Install(ctx context.Context) (edition Edition, err error) {
	// At a stricter level we would not see what the lock's last holder has installed.
	err = pgx.BeginTxFunc(ctx, db, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		var script string
		if edition, script, err = chooseEdition(ctx, tx); err == nil && script != "" {
			_, err = tx.Exec(ctx, script)
		}
		return err
	})
	return edition, err
}

func chooseEdition(ctx context.Context, tx pgx.Tx) (edition Edition, script string, err error) {
	var installed, offered string
	var portable, owner bool
	if _, err := tx.Exec(ctx, sqlInstallLock); err != nil {
		return "", "", err
	}
	if err := tx.QueryRow(ctx, sqlEditions).Scan(&installed, &offered, &portable); err != nil {
		return "", "", err
	}
	switch {
	case compareToOurs(installed) >= 0:
		return Extension, "", nil
	case installed != "":
		return "", "", fmt.Errorf("idempotency: the extension is at %s, and this package needs %s; "+
			"install that on the server, and run ALTER EXTENSION idempotency UPDATE", installed, version)
	case portable:
		err := tx.QueryRow(ctx, sqlPortable).Scan(&installed, &owner)
		if order := compareToOurs(installed); err != nil || order > 0 || order == 0 && !owner {
			return Portable, "", err
		}
	case compareToOurs(offered) >= 0:
		return Extension, "CREATE EXTENSION idempotency", nil
	}
	return Portable, PortableSQL, nil
}

func compareToOurs(other string) int {
	numbers := func(version string) (parts []int) {
		for part := range strings.SplitSeq(version, ".") {
			number, _ := strconv.Atoi(part)
			parts = append(parts, number)
		}
		return parts
	}
	return slices.Compare(numbers(other), numbers(version))
}
