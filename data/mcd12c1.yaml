format: 1
title: MODIS MCD12C1 collection 6.1
licence: Free to use (NASA LP DAAC), with an Earthdata login
citation: Friedl and Sulla-Menashe (2022), MODIS/Terra+Aqua Land Cover Type Yearly L3 Global 0.05Deg CMG V061
earthdata: # about 1.2 GB a year
  short_name: MCD12C1
  version: "061"
