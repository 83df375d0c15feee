"""Maximum-likelihood fitting of the two transforms, and of the layers' state."""
