#!/usr/bin/env bash
# Makes this fixture. README.md says how to run it.
set -euo pipefail

sallyport=$1
out=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
work=/var/lib/sallyport-fixture
pids=()
mkdir "$work"
trap 'kill "${pids[@]}" 2>/dev/null || true; wait; rm -rf "$work"' EXIT
cd "$work"

# The log names the engine's socket, so it gets a neutral path.
ln "${DOCKER_HOST#unix://}" engine.sock
export DOCKER_HOST=unix://$work/engine.sock SALLYPORT_DIR=$work/state
mkdir kept

await() { until "$@" >/dev/null 2>&1; do sleep 0.2; done; }
api() { curl --silent --show-error -H "Authorization: Bearer $SALLYPORT_TOKEN" -X "$1" "$SALLYPORT_URL$2" "${@:3}"; }
# decide NAME PATH BODY keeps the receipt, and prints the decision's id.
decide() {
	api POST "$2" --data-binary "$3" >answer.json
	jq -ej .decision.receipt answer.json >"kept/$1.receipt"
	jq -er .decision.id answer.json
}
keep() { "$sallyport" audit show "$("$sallyport" audit list --json --kind decision --limit 1 "${@:2}" | jq -er '.records[0].leaf.id')" --receipt >"kept/$1.receipt"; }
has_two_revisions() { "$sallyport" audit list --json --kind policy | jq -e '[.records[].leaf.policy] | unique | length == 2'; }

"$sallyport" init --base "$BASE" --isolation container
cp state/keys/log.pub kept/first.pub
for role in agent author auditor admin; do "$sallyport" token create --name "old-$role" --role "$role" --label team=red >"kept/$role.token"; done
"$sallyport" token create --name old-revoked --role agent >kept/revoked.token
"$sallyport" token revoke old-revoked

"$sallyport" serve --listen 127.0.0.1:0 --pool 0 >serve.out &
pids+=($!)
await grep -q listening serve.out
SALLYPORT_URL=$(cut -d' ' -f3 serve.out) SALLYPORT_TOKEN=$(cat kept/agent.token)
export SALLYPORT_URL SALLYPORT_TOKEN

slow='"limits": {"timeout": "2m"}'
decide run /v1/runs '{"language": "python", "code": "import sys\nprint(open(\"a.txt\").read(), sys.stdin.read())\nsys.stderr.buffer.write(b\"\\xff\\x00\")\n",
	"stdin": "from stdin", "env": {"NAME": "value"}, "files": [{"path": "a.txt", "content": "from a file"}], '"$slow}"
decide long /v1/runs '{"language": "python", "code": "print(\"x\" * 200000)", '"$slow}"
decide denial /v1/runs '{"language": "shell", "code": "echo denied", "container": {"network": "bridge"}}'
decide dry /v1/decisions '{"command": ["curl", "--version"]}'
erased=$(decide erased /v1/runs '{"language": "shell", "code": "echo erased", '"$slow}")
"$sallyport" audit checkpoint >kept/first.checkpoint
"$sallyport" audit rotate-key

sandbox=$(decide sandbox /v1/sandboxes '{}')
api PUT "/v1/sandboxes/$sandbox/files/up.py" --fail --data-binary 'print("uploaded")'
keep put --action put
decide exec "/v1/sandboxes/$sandbox/exec" '{"command": ["python3", "up.py"], '"$slow}"
api DELETE "/v1/sandboxes/$sandbox" --fail

"$sallyport" docker-proxy --socket "$work/door.sock" >/dev/null &
pids+=($!)
await test -S door.sock
echo "piped in" | docker --host "unix://$work/door.sock" run --rm -i "$(jq -er .reference state/sandbox.json)" cat
keep piped --door docker --action start

cat >state/policies/no_curl.rego <<-'END'
	package sallyport.site.no_curl

	deny contains "curl is not allowed" if "curl" in input.command.programs
END
await has_two_revisions
decide site /v1/runs '{"command": ["curl", "--version"]}'
"$sallyport" audit erase "$erased" --reason "a test of erasure"
"$sallyport" audit export --format evidence --output kept/evidence.jsonl.gz

# Refusals are small, and fill the search index's first block of 256 records.
while [ "$("$sallyport" audit checkpoint --json | jq .records)" -lt 256 ]; do
	for _ in {1..10}; do api GET /v1/none >/dev/null; done
done
decide late /v1/decisions '{"command": ["true"]}'
kill "${pids[@]}"
wait
pids=()
"$sallyport" audit checkpoint >kept/last.checkpoint
"$sallyport" audit verify --key kept/first.pub --checkpoint kept/first.checkpoint

rm -rf "$out/state" "$out/kept"
mkdir -p "$out/state/keys"
cp -r kept "$out"
cp -r state/{config.yaml,id,policies} "$out/state"
cp state/keys/log.{key,pub,checkpoint} "$out/state/keys"
test ! -s state/audit.db-wal
gzip -9n <state/audit.db >"$out/audit.db.gz"

SALLYPORT_DATABASE_URL=$POSTGRES_URL "$sallyport" audit move
pg_dump --no-owner --no-privileges --inserts "$POSTGRES_URL" | gzip -9n >"$out/postgres.sql.gz"
