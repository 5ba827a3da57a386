format: 1
title: CRU TS 4.07
licence: Open Government Licence
citation: Harris, Osborn, Jones and Lister (2020), Version 4 of the CRU TS monthly high-resolution gridded multivariate climate dataset; Climatic Research Unit, University of East Anglia
# No checksums are published. Each file's is recorded on its first download, and checked from then on.
files:
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/tmp/cru_ts4.07.1971.1980.tmp.dat.nc.gz
    years: [1971, 1980]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/pre/cru_ts4.07.1971.1980.pre.dat.nc.gz
    years: [1971, 1980]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/pet/cru_ts4.07.1971.1980.pet.dat.nc.gz
    years: [1971, 1980]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/tmp/cru_ts4.07.1981.1990.tmp.dat.nc.gz
    years: [1981, 1990]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/pre/cru_ts4.07.1981.1990.pre.dat.nc.gz
    years: [1981, 1990]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/pet/cru_ts4.07.1981.1990.pet.dat.nc.gz
    years: [1981, 1990]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/tmp/cru_ts4.07.1991.2000.tmp.dat.nc.gz
    years: [1991, 2000]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/pre/cru_ts4.07.1991.2000.pre.dat.nc.gz
    years: [1991, 2000]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/pet/cru_ts4.07.1991.2000.pet.dat.nc.gz
    years: [1991, 2000]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/tmp/cru_ts4.07.2001.2010.tmp.dat.nc.gz
    years: [2001, 2010]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/pre/cru_ts4.07.2001.2010.pre.dat.nc.gz
    years: [2001, 2010]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/pet/cru_ts4.07.2001.2010.pet.dat.nc.gz
    years: [2001, 2010]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/tmp/cru_ts4.07.2011.2020.tmp.dat.nc.gz
    years: [2011, 2020]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/pre/cru_ts4.07.2011.2020.pre.dat.nc.gz
    years: [2011, 2020]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/pet/cru_ts4.07.2011.2020.pet.dat.nc.gz
    years: [2011, 2020]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/tmp/cru_ts4.07.2021.2022.tmp.dat.nc.gz
    years: [2021, 2022]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/pre/cru_ts4.07.2021.2022.pre.dat.nc.gz
    years: [2021, 2022]
  - url: https://crudata.uea.ac.uk/cru/data/hrg/cru_ts_4.07/cruts.2304141047.v4.07/pet/cru_ts4.07.2021.2022.pet.dat.nc.gz
    years: [2021, 2022]
