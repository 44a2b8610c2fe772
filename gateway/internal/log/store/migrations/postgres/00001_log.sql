-- +goose Up

-- The tables down to marks are those of SQLite, whose migrations describe them.

CREATE TABLE identity (origin TEXT NOT NULL);

CREATE TABLE head (
    checkpoint BYTEA NOT NULL,
    backup     BIGINT NOT NULL
);

CREATE TABLE records (
    seq    BIGINT PRIMARY KEY,
    id     TEXT COLLATE "C" NOT NULL UNIQUE,
    secret BYTEA NOT NULL,
    hashes BYTEA NOT NULL,
    leaf   BYTEA NOT NULL
);

CREATE TABLE payloads (
    seq  BIGINT PRIMARY KEY,
    body BYTEA NOT NULL
);

-- A body is compressed and encrypted already.
ALTER TABLE payloads ALTER body SET STORAGE EXTERNAL;

-- Statistics would keep copies of secrets that were erased.
ALTER TABLE records ALTER secret SET STATISTICS 0;
ALTER TABLE payloads ALTER body SET STATISTICS 0;

CREATE TABLE blocks (
    block    BIGINT PRIMARY KEY,
    earliest BIGINT NOT NULL,
    latest   BIGINT NOT NULL,
    summary  BYTEA NOT NULL
);

CREATE TABLE terms (
    term  BYTEA NOT NULL,
    block BIGINT NOT NULL,
    bits  BYTEA NOT NULL,
    PRIMARY KEY (term, block)
);

CREATE TABLE unfinished (
    id      TEXT COLLATE "C" PRIMARY KEY,
    replica TEXT NOT NULL DEFAULT ''
);

CREATE TABLE cursors (
    name TEXT PRIMARY KEY,
    seq  BIGINT NOT NULL
);

CREATE TABLE tokens (
    id      TEXT COLLATE "C" PRIMARY KEY,
    hash    BYTEA NOT NULL,
    name    TEXT NOT NULL,
    role    TEXT NOT NULL,
    labels  TEXT NOT NULL,
    created BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    revoked BIGINT NOT NULL
);

CREATE TABLE marks (
    mark    BYTEA PRIMARY KEY,
    id      TEXT NOT NULL,
    expires BIGINT NOT NULL,
    replica TEXT NOT NULL DEFAULT ''
);

CREATE INDEX marks_by_age ON marks (expires);

-- The processes that run work. Each was heard without a break from since until seen, on the database's clock.
CREATE TABLE replicas (
    id      TEXT PRIMARY KEY,
    address TEXT NOT NULL,
    lease   INTERVAL NOT NULL,
    since   TIMESTAMPTZ NOT NULL,
    seen    TIMESTAMPTZ NOT NULL
);

-- What each principal holds on each replica.
CREATE TABLE holdings (
    principal  BYTEA NOT NULL,
    replica    TEXT NOT NULL REFERENCES replicas ON DELETE CASCADE,
    containers BIGINT NOT NULL,
    memory     BIGINT NOT NULL,
    PRIMARY KEY (principal, replica)
);

-- What one replica alone looks after.
CREATE TABLE duties (
    name    BYTEA PRIMARY KEY,
    replica TEXT NOT NULL REFERENCES replicas ON DELETE CASCADE
);

-- Long-lived sandboxes. One runs as long as it has a row in unfinished, which names its replica.
CREATE TABLE sandboxes (
    id          TEXT COLLATE "C" PRIMARY KEY,
    principal   BYTEA NOT NULL,
    description BYTEA NOT NULL,
    expires     TIMESTAMPTZ NOT NULL
);

CREATE INDEX sandboxes_by_age ON sandboxes (expires);
