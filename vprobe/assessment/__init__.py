"""What a validation set would say of one model, from stand-ins: its accuracy, calibration and weak spots."""
