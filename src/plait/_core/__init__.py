"""What every operator is made of: nodes, cursors, chunks, structure, specs, seeds and errors."""
