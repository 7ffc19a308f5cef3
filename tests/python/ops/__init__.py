"""Each op, in the calculator and in compiled code, against an independent reference."""
