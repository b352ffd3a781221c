# Estimates pi from random points, with 12 tasks and then one that averages them.
#
#   cerulean campaign run examples/campaign.yaml                          # on this machine
#   cerulean campaign run examples/campaign.yaml --on slurm+ssh://alpha   # on a cluster
jobs:
  - name: sample
    command: |
      mkdir -p pi
      awk -v points={{points}} -v seed={{seed}} 'BEGIN {
        srand(seed)
        for (i = 0; i < points; i++) hits += rand() ^ 2 + rand() ^ 2 < 1
        print 4 * hits / points
      }' >pi/{{points}}-{{seed}}.txt
    params:
      points: [10000, 100000]
      seed: [1, 2, 3, 4, 5, 6]
    resources: {cpus: 1, mem: 100M, time: "0:05:00"}
    download: ["pi/{{points}}-{{seed}}.txt"]
    properties: {canary_count: 1}

  - name: average
    command: awk '{ sum += $1 } END { print sum / NR }' pi/{{points}}-*.txt >pi/mean.txt
    params: {points: [100000]}
    needs: [{stage: sample, by: [points]}]
    upload: [pi]
    download: [pi/mean.txt]
