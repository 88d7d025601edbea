cause: 'diverged: the loss was nan in epoch 1. Lower lr'
hparams: {data: digits, train_size: 100, label_noise: 0.0, augmentation: none, architecture: mlp,
  width: 4, depth: 1, z_dim: 4, dropout: 0.0, head_width: 128, head_depth: 0, stochastic: false,
  optimizer: adam, lr: 1.0e+18, lr_decay: 100.0, momentum: 0.9, weight_decay: 0.0,
  batch_size: 64, max_epochs: 3, stop_loss: 0.01, stop_on: running, precision: float32,
  seed: 0, regularizer: none, beta: 0.0, dib_width: 128, dib_method: unrolled, dib_steps: 5,
  dib_lr: 0.5, setting: joint}
