{epochs: 1, max_epochs: 3, seconds: 0.004406971999969755, loss: 2.3066837787628174,
  fingerprint: e776055f29992960}
