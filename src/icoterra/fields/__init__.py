"""Fields on latitude–longitude lattices, and regridding between lattices and grids."""
