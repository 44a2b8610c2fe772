-- +goose Up

-- The index of tags, by their digests. As in records, no row ever changes its size or moves.
CREATE TABLE record_tags (
    id      INTEGER PRIMARY KEY,
    entries BLOB NOT NULL
) STRICT;

CREATE TABLE bucket_tags (
    id      INTEGER PRIMARY KEY,
    entries BLOB NOT NULL
) STRICT;

-- The latest checkpoint that each witness has cosigned, under the witness's public key.
CREATE TABLE cosignatures (
    witness    TEXT PRIMARY KEY,
    checkpoint BLOB NOT NULL
) STRICT, WITHOUT ROWID;
