{epochs: 1, max_epochs: 3, seconds: 0.00734310000007099, loss: 1.1941958665847778,
  fingerprint: 31d873c802513033}
