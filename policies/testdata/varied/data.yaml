defaults:
  mounts: [/srv/in]
  egress: [pkg.example.org, {host: git.example.org, methods: [GET], paths: ["/app.git/**"]}]
  secrets: [forge]
labels:
  team=ml: {ceilings: {pids: 10000}, isolation: gvisor}
  plan=trial: {budget: {runs: 10, cpu_time: 1m, egress_bytes: 1MiB, per: hour}}
principals: {strict: {strict: true}}
content: {deny_imports: [socket]}
modes: {content.imports: warn, content.secrets: enforce, content.unread: warn, user.non_root: warn, command.pipe_to_shell: enforce, command.opaque: warn, image.attestation_age: warn}
exceptions:
  - {rule: network.none, principal: lucky, reason: test, approver: security, expires: 2027-06-01}
site: {secrets: [SECRET]}
