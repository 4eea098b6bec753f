"""What users hold: datasets, views and tensors. They check arguments and delegate."""
