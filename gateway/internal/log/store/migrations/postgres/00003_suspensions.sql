-- +goose Up

CREATE TABLE suspensions (
    principal    TEXT COLLATE "C" PRIMARY KEY,
    reason       TEXT NOT NULL,
    suspended_by TEXT NOT NULL,
    since        BIGINT NOT NULL
);
