format: 1
grid: grid
runs: [1d3d35878041, c806ded55083, 41527e0a9dea]
