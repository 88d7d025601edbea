sha256: 96240c52797b8e535258d06fa16f52201476fb297c32230f9f94a4622a860988
weights: state_dict
model: nets.py:mlp
model_args: {width: 6}
data: animals.csv
scaler: standard
classes: [ant, bee, cat]
hparams: {steps: 0}
