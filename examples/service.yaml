# A primary with a standby, and a proxy that follows the primary. The commands sleep in place of real servers.
tickets: {site-a: true}
services:
  - name: db
    command: [sleep, "86400"]
    replicas: 2
    needs: {cpu: 0.25}
    health: {command: [sh, -c, "exit 0"], every: 5s}
    promotion: {count: 1, ticket: site-a}
    hooks:
      promote: [sh, -c, 'test -n "$ALLOT_FENCE"']
      demote: [sh, -c, "exit 0"]
  - name: proxy
    command: [sleep, "86400"]
    needs: {cpu: 0.25}
    colocate: {with: db, with_role: promoted}
