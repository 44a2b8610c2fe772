-- +goose Up

-- The requests that a person was asked about, each under the id of the decision that asked.
-- The digest is keyed. The values of variables are encrypted, and are removed once no approver needs them.
CREATE TABLE approvals (
    id             TEXT PRIMARY KEY,
    digest         BLOB NOT NULL,
    principal      TEXT NOT NULL,
    token          TEXT NOT NULL,
    action         TEXT NOT NULL,
    rules          TEXT NOT NULL,
    created        INTEGER NOT NULL,
    expires        INTEGER NOT NULL,
    variables      BLOB NOT NULL,
    state          TEXT NOT NULL,
    approver       TEXT NOT NULL DEFAULT '',
    approver_token TEXT NOT NULL DEFAULT '',
    reason         TEXT NOT NULL DEFAULT '',
    used_by        TEXT NOT NULL DEFAULT '',
    announced      INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE INDEX approvals_by_digest ON approvals (digest);
CREATE INDEX approvals_by_state ON approvals (state, principal);
CREATE INDEX approvals_by_age ON approvals (expires);
