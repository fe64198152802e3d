"""Stan's probability distributions: log densities, cdfs and random number generators."""
