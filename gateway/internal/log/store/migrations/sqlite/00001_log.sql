-- +goose Up

-- One row, written once: the origin with which the log began.
CREATE TABLE identity (origin TEXT NOT NULL) STRICT;

-- One row. A backup has backup = 1, and takes no records until it is restored.
CREATE TABLE head (
    checkpoint BLOB NOT NULL,
    backup     INTEGER NOT NULL
) STRICT;

-- Rows are only appended, and an erasure overwrites secret with as many zeros.
-- So no row ever changes its size or moves, and no stale copy of a secret is left in a page.
CREATE TABLE records (
    seq    INTEGER PRIMARY KEY,
    id     TEXT NOT NULL UNIQUE,
    secret BLOB NOT NULL,
    hashes BLOB NOT NULL,
    leaf   BLOB NOT NULL
) STRICT;

-- All the payloads of a record, compressed, and encrypted under its secret.
CREATE TABLE payloads (
    seq  INTEGER PRIMARY KEY,
    body BLOB NOT NULL
) STRICT;

-- The search index. It is written once for each full block of records.
CREATE TABLE blocks (
    block    INTEGER PRIMARY KEY,
    earliest INTEGER NOT NULL,
    latest   INTEGER NOT NULL,
    summary  BLOB NOT NULL
) STRICT;

CREATE TABLE terms (
    term  BLOB NOT NULL,
    block INTEGER NOT NULL,
    bits  BLOB NOT NULL,
    PRIMARY KEY (term, block)
) STRICT, WITHOUT ROWID;

-- The decisions that were acted on and have no outcome yet.
CREATE TABLE unfinished (id TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- How far the forwarder and retention have come.
CREATE TABLE cursors (
    name TEXT PRIMARY KEY,
    seq  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Times are microseconds since 1970, and 0 means never.
CREATE TABLE tokens (
    id      TEXT PRIMARY KEY,
    hash    BLOB NOT NULL,
    name    TEXT NOT NULL,
    role    TEXT NOT NULL,
    labels  TEXT NOT NULL,
    created INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    revoked INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
