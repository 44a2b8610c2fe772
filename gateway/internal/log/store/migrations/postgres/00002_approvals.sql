-- +goose Up

CREATE TABLE approvals (
    id             TEXT COLLATE "C" PRIMARY KEY,
    digest         BYTEA NOT NULL,
    principal      TEXT NOT NULL,
    token          TEXT NOT NULL,
    action         TEXT NOT NULL,
    rules          TEXT NOT NULL,
    created        BIGINT NOT NULL,
    expires        BIGINT NOT NULL,
    variables      BYTEA NOT NULL,
    state          TEXT NOT NULL,
    approver       TEXT NOT NULL DEFAULT '',
    approver_token TEXT NOT NULL DEFAULT '',
    reason         TEXT NOT NULL DEFAULT '',
    used_by        TEXT NOT NULL DEFAULT '',
    announced      BIGINT NOT NULL DEFAULT 0
);

CREATE INDEX approvals_by_digest ON approvals (digest);
CREATE INDEX approvals_by_state ON approvals (state, principal);
CREATE INDEX approvals_by_age ON approvals (expires);

-- Statistics would keep copies of what was removed.
ALTER TABLE approvals ALTER variables SET STATISTICS 0;
