"""The engine's side of the data catalog: who may change it, and which attempt made each dataset."""
