// Package storetest lets one test run on either database. With the build tag
// "postgres" each folder gets a schema of its own on the server in POSTGRES_URL.
package storetest

import (
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver
)

func schema(dir string) string { return fmt.Sprintf("test_%.12x", sha256.Sum256([]byte(dir))) }

// URL returns the database of a state folder: empty for SQLite, which a folder that has its file keeps.
func URL(t testing.TB, dir string) string {
	t.Helper()
	if _, err := os.Stat(filepath.Join(dir, "audit.db")); err == nil || !Postgres {
		return ""
	}
	return PostgresURL(t, dir)
}

// PostgresURL returns the URL of the schema that goes by a name, and makes that if need be.
func PostgresURL(t testing.TB, name string) string {
	t.Helper()
	server := os.Getenv("POSTGRES_URL")
	if server == "" {
		t.Fatal(`POSTGRES_URL is not set; run "make test-postgres", or under .ci/with-postgres`)
	}
	Exec(t, server, "CREATE SCHEMA IF NOT EXISTS "+schema(name))
	return server + "&search_path=" + schema(name)
}

// Exec runs statements on a PostgreSQL database.
func Exec(t testing.TB, url, statements string) {
	t.Helper()
	db, err := sql.Open("pgx", url)
	if err == nil {
		_, err = db.Exec(statements)
		err = errors.Join(err, db.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
}

// CopyFolder copies a state folder that nobody is writing to, with its database.
func CopyFolder(t testing.TB, dir string) string {
	t.Helper()
	to := t.TempDir()
	Overwrite(t, dir, to)
	return to
}

// Overwrite is [CopyFolder] into a given folder, whose tables it uses again.
func Overwrite(t testing.TB, dir, to string) {
	t.Helper()
	if err := errors.Join(os.RemoveAll(to), os.CopyFS(to, os.DirFS(dir))); err != nil {
		t.Fatal(err)
	}
	if url := URL(t, to); url != "" {
		Exec(t, url, fmt.Sprintf(`DO $$ DECLARE name text; BEGIN
			FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = '%[1]s' LOOP
				EXECUTE format('CREATE TABLE IF NOT EXISTS %%1$I (LIKE %[1]s.%%1$I INCLUDING ALL); DELETE FROM %%1$I; INSERT INTO %%1$I TABLE %[1]s.%%1$I', name);
			END LOOP; END $$`, schema(dir)))
	}
}
