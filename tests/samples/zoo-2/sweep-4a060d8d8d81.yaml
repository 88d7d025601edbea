format: 1
grid: dib
runs: [922123ca7d3f, 207a734f1f92]
