architecture: mlp
data: digits
hparams: {steps: 100}
model_args:
  classes: 10
  depth: 1
  head_depth: 0
  shape: [1, 8, 8]
  width: 8
  z_dim: 8
preprocess:
  channels: 1
  crop: 1.0
  decoding: []
  interpolation: bilinear
  mean: [0.5]
  size: null
  std: [0.5]
sha256: e5fce71ec2c345cd96f1cfde20e6201f5adfbb83a73d935ef1b3d8e5e1711a62
