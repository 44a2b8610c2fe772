-- +goose Up

-- SQLite's migration describes this table.
CREATE TABLE spending (
    holder       BYTEA NOT NULL,
    period_end   BIGINT NOT NULL,
    period_start BIGINT NOT NULL,
    runs         BIGINT NOT NULL,
    cpu_time_ms  BIGINT NOT NULL,
    egress_bytes BIGINT NOT NULL,
    earliest     BIGINT NOT NULL,
    latest       BIGINT NOT NULL,
    expires      BIGINT NOT NULL,
    PRIMARY KEY (holder, period_end, period_start)
);
