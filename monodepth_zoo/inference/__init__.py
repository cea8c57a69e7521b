"""Images in, `DepthResult` out."""
