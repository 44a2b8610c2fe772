-- +goose Up

-- The index of tags, by digest. An erasure deletes a record's rows.
CREATE TABLE tags (
    digest BLOB NOT NULL,
    seq    INTEGER NOT NULL,
    PRIMARY KEY (digest, seq)
) STRICT, WITHOUT ROWID;

CREATE INDEX tags_by_record ON tags (seq);

-- The latest checkpoint that each witness has cosigned, under the witness's public key.
CREATE TABLE cosignatures (
    witness    TEXT PRIMARY KEY,
    checkpoint BLOB NOT NULL
) STRICT, WITHOUT ROWID;
