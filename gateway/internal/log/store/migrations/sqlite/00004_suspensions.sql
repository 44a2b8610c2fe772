-- +goose Up

-- The principals that are suspended now. The log has their history.
CREATE TABLE suspensions (
    principal    TEXT PRIMARY KEY,
    reason       TEXT NOT NULL,
    suspended_by TEXT NOT NULL,
    since        INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
