format: 1
grid: unfinished
runs: [e216ce3ef119, d2dac003d33e]
