# allot apply rollout.yaml --wait
# It only echoes, on any node that was started with --allow-commands. `allot logs patch` shows what the steps wrote.
rollouts:
  - name: patch
    targets:
      web1: {port: 8001}
      web2: {port: 8002}
      web3: {port: 8003}
      web4: {port: 8004}
    serial: [1, 50%]
    failure_budget: 0
    needs: {cpu: 0.5}
    steps:
      - {name: fetch, command: [echo, fetching the release], run_once: true}
      - block:
          - {name: drain, command: [echo, "draining {target}:{facts.port}"]}
          - {name: upgrade, command: [echo, "upgrading {target}"], notify: restart, tags: upgrade}
          - {meta: flush_handlers, tags: always}
        rescue:
          - {name: roll back, command: [echo, "rolling {target} back"]}
        always:
          - {name: undrain, command: [echo, "{target} takes traffic again"]}
    handlers:
      - {name: restart, command: [echo, "restarting {target}"]}
