"""How work runs: on which device, from which seeds, in which processes, and with what progress shown."""
