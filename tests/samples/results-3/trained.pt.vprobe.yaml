sha256: 0a05e7b981646c7f3a850554ec22127b467474290924bfa5356a44a03eb258f8
weights: state_dict
model: nets.py:mlp
model_args: {width: 6}
data: animals.csv
scaler: standard
classes: [ant, bee, cat]
hparams: {steps: 60}
