"""The loop IR (intermediate representation): structured loops over flat buffers, with scalar expressions."""
