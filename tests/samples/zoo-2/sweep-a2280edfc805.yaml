format: 1
grid: finished
runs: [a7163bb9bbd4]
