"""Models that learn land cover from climate normals."""
