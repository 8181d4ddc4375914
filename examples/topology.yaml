# Placement by zone, pod and cluster. Nothing runs, and no server is needed:
#
#   billet plan examples/topology.yaml
#   billet plan examples/topology.yaml --planner user-concentrated
#   billet plan examples/topology.yaml --client ops
#
# What is under "settings" is also what "billet settings apply" takes for a live pool.
settings:
  planner: first-fit
  administrators: [ops]
  topology:
    thresholds: {cpu: 0.75}
  groups:
    - {cluster: batch, overcommit: {cpu: 2}}
    - {pod: old, disabled: true}

hosts:
  - {id: web-1, zone: eu, pod: north, cluster: web, capacity: {cpu: 8, memory: 32Gi}}
  - {id: web-2, zone: eu, pod: north, cluster: web, capacity: {cpu: 8, memory: 32Gi}}
  - {id: batch-1, zone: eu, pod: south, cluster: batch, capacity: {cpu: 8, memory: 64Gi}}
  - {id: gpu-1, zone: eu, pod: south, cluster: accel, capacity: {cpu: 16, memory: 128Gi, gpu: 4}}
  - {id: spare-1, zone: eu, pod: old, cluster: spare, capacity: {cpu: 32, memory: 64Gi}}

tasks:
  # These go to the least loaded cluster, and leave the GPU host alone.
  - {id: api, resources: {cpu: 5}}
  - {id: index, resources: {cpu: 6}, avoid: {hosts: [web-2]}}
  - {id: train, resources: {cpu: 8, gpu: 2}}

  # Overcommit gives batch-1 16 cores.
  - {id: report, resources: {cpu: 6}, cluster: batch}

  # This one would take web past 75%, batch has no room, and only ops may use the old pod.
  - {id: backfill, resources: {cpu: 8}, avoid: {clusters: [accel]}}
