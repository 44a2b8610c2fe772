package store

import (
	"path/filepath"
	"testing"
)

// A test cannot cut the power, so it checks the settings on which durability and erasure rest.
func TestWritesAreSyncedAndDeletesOverwrite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.db")
	if err := Create(t.Context(), path); err != nil {
		t.Fatal(err)
	}
	db, err := Open(t.Context(), path, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	for pragma, want := range map[string]string{"synchronous": "2", "journal_mode": "wal", "secure_delete": "1"} {
		var got string
		if err := db.Write(func(tx *Tx) error { return tx.one(t.Context(), "PRAGMA "+pragma, nil, &got) }); err != nil || got != want {
			t.Errorf("%s is %q, want %q: %v", pragma, got, want, err)
		}
	}
	var version int
	if err := db.one(t.Context(), "SELECT max(version_id) FROM goose_db_version", nil, &version); err != nil || version != sqliteSchema {
		t.Errorf("the migrations end at %d, and sqliteSchema is %d: %v", version, sqliteSchema, err)
	}
}
