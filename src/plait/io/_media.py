"""Media features."""

AudioFeature = ImageFeature = MaskFeature = None
