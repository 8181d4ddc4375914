# A CI job: this directory, as it is now, is tested in four shards on any hosts.
#
#   billet submit examples/ci/job.yaml --wait
#   billet fetch unit-tests --to reports        # reports/0/report.xml, reports/1/report.xml, ...
tasks:
  - id: unit-tests
    count: 4
    inputs: [.]              # relative to this file, without .git and what git ignores
    command: [./run-tests]
    outputs: [report.xml]    # also kept if the tests fail
    resources: {cpu: 250m}
