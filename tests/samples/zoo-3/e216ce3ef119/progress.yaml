{epochs: 1, max_epochs: 3, seconds: 0.007650486000102319, loss: 2.3416836261749268,
  fingerprint: e64256b57bed2621}
