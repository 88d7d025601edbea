architecture: mlp
data: digits
hparams: {steps: 0}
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
sha256: 9d131e3f02b480ed57998d300ffcda6e473ec05fb56dd6453b4c64e8a1f9e76b
