format: 1
grid: unfinished
runs: [420d160830fd]
