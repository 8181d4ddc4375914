# A pool that two teams share. work.yaml has tasks for it.
queues:
  # Research is due 60% of the pool, and may borrow all that is idle.
  - name: research
    percent: 60
    queues:
      - {name: vision, percent: 50}
      - {name: speech, percent: 50}
  # Product is due 40%, and never takes more than 75%.
  - name: product
    percent: 40
    max_percent: 75

# A queue under its guarantee takes it back from preemptible tasks, after a warning.
preemption:
  enabled: true
  grace: 5s
