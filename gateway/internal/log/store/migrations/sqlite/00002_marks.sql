-- +goose Up

-- The requests that must not be carried out twice, each with its decision.
CREATE TABLE marks (
    mark    BLOB PRIMARY KEY,
    id      TEXT NOT NULL,
    expires INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX marks_by_age ON marks (expires);
