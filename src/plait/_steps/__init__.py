"""The steps of `augment`: their arguments, and what they make of a leaf's shape. native/steps/ does the work."""
