# Host c1 is being retired, and c2 and d1 have joined. What would move, and why?
#
#   billet plan examples/rebalance.yaml
#   billet plan examples/rebalance.yaml --strategy greedy
hosts:
  - {id: a1, zone: a, capacity: {cpu: 8, memory: 32Gi}}
  - {id: b1, zone: b, capacity: {cpu: 8, memory: 32Gi}}
  - {id: c1, zone: c, capacity: {cpu: 8, memory: 32Gi}, disabled: true}
  - {id: c2, zone: c, capacity: {cpu: 8, memory: 32Gi}}
  - {id: d1, zone: d, capacity: {cpu: 8, memory: 32Gi}}

services:
  - name: orders
    partitions: 6
    roles: [{name: leader}, {name: follower}]
    resources: {cpu: 1500m, memory: 4Gi}
    partition_resources: {0: {memory: 8Gi}}
    spread: zone

current:
  - {service: orders, partition: 0, role: leader, host: a1}
  - {service: orders, partition: 0, role: follower, host: b1}
  - {service: orders, partition: 1, role: leader, host: b1}
  - {service: orders, partition: 1, role: follower, host: c1}
  - {service: orders, partition: 2, role: leader, host: c1}
  - {service: orders, partition: 2, role: follower, host: a1}
  - {service: orders, partition: 3, role: leader, host: a1}
  - {service: orders, partition: 3, role: follower, host: c1}
  - {service: orders, partition: 4, role: leader, host: b1}
  - {service: orders, partition: 4, role: follower, host: a1}
  - {service: orders, partition: 5, role: leader, host: c1}
  - {service: orders, partition: 5, role: follower, host: b1}
