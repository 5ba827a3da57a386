"""File formats: NetCDF, Zarr, GeoTIFF, tables, images and stored models. Independent of climates and grids."""
