format: 1
grid: finished
runs: [cada24c20d7c, b8305dadede0]
