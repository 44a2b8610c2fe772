-- +goose Up

CREATE TABLE tags (
    digest BYTEA NOT NULL,
    seq    BIGINT NOT NULL,
    PRIMARY KEY (digest, seq)
);

CREATE INDEX tags_by_record ON tags (seq);

-- Statistics would keep the digests of tags that were erased.
ALTER TABLE tags ALTER digest SET STATISTICS 0;

CREATE TABLE cosignatures (
    witness    TEXT COLLATE "C" PRIMARY KEY,
    checkpoint BYTEA NOT NULL
);
