"""Reading and validating climate normals and land cover from providers' and users' files."""
