# A pipeline of three steps. Each takes the files of the one before from the pool, on whichever host has room.
#
#   billet submit examples/wordcount/pipeline.yaml --wait
#   billet fetch rank                           # top.txt
tasks:
  - id: split
    inputs: [text.txt]
    command: [sh, -c, 'mkdir parts && awk ''{ print > ("parts/" NR % 3) }'' text.txt']
    outputs: [parts]
    resources: {cpu: 100m}

  - id: count
    count: 3
    after: [split]
    inputs: [{task: split}]
    command: [sh, -c, 'tr -cs a-z "\n" <parts/$BILLET_INDEX | sort | uniq -c >counts']
    outputs: [counts]
    resources: {cpu: 100m}

  # The outputs of an array go under its indexes: in/0/counts, in/1/counts and in/2/counts.
  - id: rank
    after: [count]
    inputs: [{task: count, to: in}]
    command: [sh, -c, 'awk ''{ n[$2] += $1 } END { for (w in n) print n[w], w }'' in/*/counts | sort -rn | head -3 >top.txt']
    outputs: [top.txt]
    resources: {cpu: 100m}
