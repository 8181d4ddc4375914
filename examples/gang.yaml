# A gang: a coordinator and three trainers that start together or not at all.
#
#   billet dev examples/gang.yaml
#
# Ranks follow the document's order, and BILLET_GANG_HOSTS has each rank's host.
# If one member fails for good, the others are cancelled.
tasks:
  - id: coordinator
    context: training
    gang: ring
    command: [sh, -c, 'echo "rank $BILLET_RANK of $BILLET_GANG_SIZE, expecting $BILLET_GANG_HOSTS"']
    resources: {cpu: 100m}
  - id: trainer
    context: training
    gang: ring
    count: 3
    command: [sh, -c, 'echo "rank $BILLET_RANK of $BILLET_GANG_SIZE, joining ${BILLET_GANG_HOSTS%%,*}"']
    resources: {cpu: 250m}
