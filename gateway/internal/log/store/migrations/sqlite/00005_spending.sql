-- +goose Up

-- What was counted against the budget of a principal or a label in one period. Times are microseconds since 1970.
CREATE TABLE spending (
    holder       BLOB NOT NULL,
    period_end   INTEGER NOT NULL,
    period_start INTEGER NOT NULL,
    runs         INTEGER NOT NULL,
    cpu_time_ms  INTEGER NOT NULL,
    egress_bytes INTEGER NOT NULL,
    earliest     INTEGER NOT NULL,
    latest       INTEGER NOT NULL,
    expires      INTEGER NOT NULL,
    PRIMARY KEY (holder, period_end, period_start)
) STRICT, WITHOUT ROWID;
