-- +goose Up

CREATE TABLE record_tags (
    id      BIGINT PRIMARY KEY,
    entries BYTEA NOT NULL
);

CREATE TABLE bucket_tags (
    id      BIGINT PRIMARY KEY,
    entries BYTEA NOT NULL
);

-- Statistics would keep the digests of tags that were erased.
ALTER TABLE record_tags ALTER entries SET STATISTICS 0;
ALTER TABLE bucket_tags ALTER entries SET STATISTICS 0;

CREATE TABLE cosignatures (
    witness    TEXT COLLATE "C" PRIMARY KEY,
    checkpoint BYTEA NOT NULL
);
