"""The benchmark of stand-ins: eighteen real data sets, the networks trained on them, and the fit of the estimate."""
