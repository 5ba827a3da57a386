"""Land-cover prediction from a cell's climate and its spatial context, with U-Nets on the sphere."""
