"""The operators of `tg.nn`, against PyTorch in f64."""
