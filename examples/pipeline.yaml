# A pipeline: one task, an array after it, and tasks that follow them.
#
#   billet dev examples/pipeline.yaml
tasks:
  - id: prepare
    context: pipeline
    command: [echo, splitting the input in four]
    resources: {cpu: 100m}

  # An array is one entry for many tasks, here crunch.0 to crunch.3.
  - id: crunch
    context: pipeline
    count: 4
    command: [sh, -c, 'echo "crunching part $BILLET_INDEX"']
    resources: {cpu: 100m}
    after: [prepare]

  # The array's id stands for all its tasks. If one fails, this is cancelled.
  - id: publish
    context: pipeline
    command: [echo, publishing the results]
    resources: {cpu: 100m}
    after: [crunch]

  # With after_failure, this runs once they have ended in any way.
  - id: clean-up
    context: pipeline
    command: [echo, cleaning up]
    resources: {cpu: 100m}
    after: [crunch, publish]
    after_failure: true
