# A tour of the three ways to share a host:
#
#   billet dev examples/tour.yaml
#
# Each task asks for a tenth of a core, so any machine has room for all of them.
# What makes one wait here is who it is willing to share with.
tasks:
  # Shared tasks run beside anything.
  - id: web
    context: site
    command: [sh, -c, 'echo "serving on $BILLET_HOST"; sleep 1']
    resources: {cpu: 100m}
  - id: mail
    context: office
    command: [sh, -c, 'echo "sending, beside web"; sleep 1']
    resources: {cpu: 100m}

  # Context-exclusive tasks share a host only with their own context. These two
  # wait for it to empty, and then run together.
  - &shard
    id: train-1
    context: training
    exclusivity: context-exclusive
    command: [sh, -c, 'echo "$BILLET_TASK shares only with context $BILLET_CONTEXT"; sleep 1']
    resources: {cpu: 100m}
  - <<: *shard
    id: train-2

  # An exclusive task runs alone.
  - id: benchmark
    context: nightly
    exclusivity: exclusive
    command: [sh, -c, 'echo "measuring, with the host to myself"']
    resources: {cpu: 100m}

  # A task can also wait for others to succeed.
  - id: report
    context: nightly
    command: [sh, -c, 'echo "$GREETING"']
    env: {GREETING: all done}
    resources: {cpu: 100m}
    after: [benchmark]
