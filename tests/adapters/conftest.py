import os

# JAX reads this when it first looks for devices; shardings need several.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
