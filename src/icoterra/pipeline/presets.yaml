# `icoterra preset` sets these values. A test keeps `demo` equal to the committed params.yaml.
demo: # digits and a synthetic planet, with no download
  data:
    images: data/digits.yaml
    pretrained: data/random_weights.yaml
    normals: data/demo_planet.yaml
    land_cover: data/demo_planet.yaml
  projections: [fuller, isea, gnomonic]
  experiments: [images, waves]
  images: {size: 32}
  split: {folds: 5}
  grid: {level: 3, fov: 100}
  train:
    folds: all
    network: scnn
    unfold: false
    width: 16
    blocks: [1, 1]
    optimizer: adamw
    schedule: one-cycle
    learning_rate: 0.02
    final_learning_rate: 0.00001
    pretrained_rate: 0.1
    weight_decay: 0.05
    label_smoothing: 0.1
    batch_size: 32
    epochs: 4
    steps: null
    patience: 4
    flips: false
    roll: false
    crop: 1
    jitter: 0
  sweep: {stride: 2, shared_views: 2}
  forest: {response: accuracy, min_correlation: 0, trees: 30, trials: 2, repeats: 4}
  normals: {years: 30, periods: [2000, 2020]}
  climate: {models: [koppen, article], folds: [0]}
  types: {networks: [article], counts: [12]}
  classifier: {network: article, layer: joint, algorithm: kmeans, noise_epochs: 1, pet_epochs: 1}
  globe: {grids: [fuller]}
  globe_model: {network: article, level: 5, members: 1, epochs: 5}
  climate_models: {article: {epochs: 5}, ensemble: {epochs: 40}}

laptop: # real images, normals and land cover, for a CPU
  based_on: demo
  data: {images: data/ucmerced.yaml, normals: data/cru_ts.yaml, land_cover: data/mcd12c1_2019.yaml}
  images: {size: 128}
  grid: {level: 4}
  train: {blocks: [1, 1, 1, 1], learning_rate: 0.01, epochs: 40, patience: 40, flips: true}
  sweep: {shared_views: 32}
  forest: {trees: 100, trials: 8, repeats: 8}
  normals: {periods: [2018]}
  climate: {models: [koppen, trees, article, ensemble]}
  types: {networks: [ensemble], counts: [12, 26]}
  classifier: {network: ensemble, noise_epochs: 15, pet_epochs: 30}
  globe_model: {network: ensemble, level: 6, members: 4, epochs: 14}
  climate_models: {article: {epochs: 20}}

scratch: # level 5 without pretraining, on one fold
  based_on: laptop
  experiments: [images]
  projections: [fuller]
  grid: {level: 5}
  train:
    folds: [0]
    network: lifted
    unfold: true
    width: 48
    blocks: [2, 2, 2]
    epochs: 450
    patience: 450
    roll: true
    crop: 0.8
    jitter: 0.1
  sweep: {stride: 4, shared_views: 128}

pretrained: # the most accurate: three stages of a ResNet-50 from ImageNet
  based_on: scratch
  data: {pretrained: data/resnet50.yaml}
  train:
    width: 64
    blocks: [3, 4, 6]
    learning_rate: 0.003
    pretrained_rate: 0.2
    epochs: 32
    patience: 32

paper-grids: # the published comparison of three grids on UC Merced, with the demo's climate; it needs no login
  based_on: demo
  experiments: [images]
  data: {images: data/ucmerced.yaml}
  images: {size: 128}
  grid: {level: 5}
  train:
    width: 64
    blocks: [2, 2, 2, 2]
    optimizer: adam
    schedule: cosine
    learning_rate: 0.001
    weight_decay: 0.0001
    label_smoothing: 0
    batch_size: 200
    epochs: 195
    patience: 30
  sweep: {stride: 1, shared_views: 128}
  forest: {min_correlation: 0.4, trees: 100, trials: 30, repeats: 20}

paper: # the same, and the published climate classification on 21 periods; see docs/reproducing.md
  based_on: paper-grids
  data: {normals: data/cru_ts.yaml, land_cover: data/mcd12c1.yaml}
  normals:
    periods: [2000, 2001, 2002, 2003, 2004, 2005, 2006, 2007, 2008, 2009, 2010, 2011, 2012, 2013, 2014, 2015, 2016,
              2017, 2018, 2019, 2020]
  climate: {models: [koppen, trees, article, gru, lstm, ensemble], folds: [0, 1, 2, 3, 4]}
  types: {networks: [article, ensemble], counts: [12, 26]}
  classifier: {network: ensemble, noise_epochs: 15, pet_epochs: 30}
  globe_model: {network: ensemble, level: 6, members: 4, epochs: 14}
  climate_models: {article: {epochs: 20}, ensemble: {epochs: 2}} # an epoch has all 21 periods
