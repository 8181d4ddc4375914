# shardkv must be in each agent's PATH: go install ./examples/shardkv
services:
  - name: shardkv
    partitions: 4
    roles:
      - {name: leader, count: 1}
      - {name: follower, count: 1}
    resources: {cpu: 250m, memory: 64Mi}
    command: [shardkv, serve]
    env: {NATS_URL: "nats://127.0.0.1:4222"}
    ready: [shardkv, ready]
    on_role_change: [shardkv, role]
