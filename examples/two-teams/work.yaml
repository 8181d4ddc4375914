# More work from two teams than a pool of ten cores can run at once:
#
#   billet dev --capacity cpu=10                              # in another terminal
#   billet settings apply examples/two-teams/settings.yaml
#   billet submit examples/two-teams/work.yaml
#   billet queues
#
# Research gets six cores and product four. Speech is idle, so vision borrows its
# three. Speech takes one back when it has work:
#
#   billet run --queue research/speech -- echo hello
#   billet cancel sweep builds
tasks:
  - id: sweep
    context: experiments
    queue: research/vision
    count: 20
    preemptible: true
    command: [sleep, "60"]
  - id: builds
    context: release
    queue: product
    count: 10
    timeout: 2m
    command: [sleep, "60"]
