# Every setting of the pipeline. It compares grids (`projections` to `forest`), and it learns land cover and climate
# types from climate normals (`normals` to the end). Edit a value, and `dvc repro` reruns the stages that it affects.
# `icoterra preset demo|laptop|scratch|pretrained|paper-grids|paper` rewrites the values.

data: # each is a dataset's record in data/, or your own directory, archive or file
  images: data/digits.yaml # one directory of images for each class
  pretrained: data/random_weights.yaml # for the network lifted; or data/resnet50.yaml, or a flat ResNet's .safetensors
  normals: data/demo_planet.yaml # monthly temperature, precipitation and potential evapotranspiration (PET)
  land_cover: data/demo_planet.yaml # the 17 IGBP classes

projections: [fuller, isea, gnomonic] # the grids to compare; also optimised, healpix, cubed-sphere,
# triacontahedron, hexagons, triangles, qtm, disdyakis and latlon
experiments: [images, waves] # names from experiment_settings; each runs on every grid. [] compares no grids.

# An experiment has a task, any data and options for it, and whatever differs from grid, train, sweep and forest below.
# A key in an entry that neither its task nor its network reads is an error.
experiment_settings:
  images: {} # classify data.images, which are projected onto the sphere
  rolled: {train: {roll: true}} # the same with random rotations, to test why accuracy drops at the poles
  waves: # one step of the wave equation, whose error is the grid's alone
    task: waves # or images, fields, or your own as my_task.py:Name
    grid: {level: 4}
    train:
      network: dense
      options: {shape_aware: false} # plain kernels, whose error depends most on the grid
      width: 16
      steps: 500
      epochs: 5
      patience: 5
      batch_size: 4
      learning_rate: 0.01
      weight_decay: 0

images: # of data.images
  size: 32 # pixels; 128 is enough up to level 5, and each further level doubles it

split: # a fifth of the images is the test set, and the folds divide the rest
  folds: 5
  seed: 0

grid:
  level: 3 # from 2 to 8; most grids have about 10 × 4^level cells
  fov: 100 # degrees that an image spans, up to 140
  orientation: {lon: 0, lat: 90, turn: 0} # where the grid's north pole lies, and its turn about it

optimised: # the grid `optimised`, whose corners are moved to make its cells more alike
  weights: data/paper_weights.json # of four metrics of cell quality; or a copy of your own forest's weights.json
  max_area_ratio: 1.5 # of its largest cell to its smallest

train:
  folds: all # of the images; or a list, such as [0]
  network: scnn # a spherical ResNet; or lifted, swin, dense, forecast, unet, dense_swin, spectral, or my_model.py:build
  options: {} # further arguments of the network, such as {depth: 6}
  unfold: false # align the kernels of `lifted` across the seams between faces; testing takes twice as long
  width: 16 # channels after the stem; each later stage doubles them
  blocks: [1, 1] # per stage; at most grid.level stages
  optimizer: adamw # or adam, soap
  schedule: one-cycle # or cosine, linear, step
  learning_rate: 0.02
  final_learning_rate: 0.00001
  pretrained_rate: 0.1 # pretrained layers learn at this share of the rate
  weight_decay: 0.05
  gradient_clip_norm: null # or the largest norm of a step's gradient, such as 1
  label_smoothing: 0.1
  batch_size: 32
  epochs: 4
  steps: null # in all, rounded up to a multiple of epochs; null makes each epoch one pass over the samples
  patience: 4 # stop after this many epochs without a better validation score
  flips: false # mirror training images at random
  roll: false # turn training images by a random angle, instead of north-up
  crop: 1 # crop each side of training images to a random share of at least this
  jitter: 0 # change their brightness, contrast and colour at random; 0.2 is mild
  seed: 0
  seeds: auto # 3, or 1 for a task with folds; or how many runs on each fold, counting up from seed; or a list of seeds
  tuning: null # or such as {trials: 8, ranges: {learning_rate: [0.001, 0.1]}}: Optuna's, on validation data
  device: auto # or cpu, cuda, mps
  precision: float32 # or bfloat16
  compile: false # with torch.compile, which takes up to a minute and pays in longer runs

sweep: # the test of a network on images, which centres them on one cell after another
  stride: 2 # test one cell in every stride × stride; a power of two
  shared_views: 2 # views of each test image that all grids share; they give test_accuracy

forest: # a random forest that explains the test score in each cell by the quality of the cells
  response: accuracy # on images; or probability: the mean probability of the true class, which is smoother
  min_correlation: 0 # drop features that correlate less with the response; 0 keeps all
  trees: 30
  trials: 2 # Optuna's, for each forest
  repeats: 4 # random 80/20 splits
  seed: 0

normals: # the long-term monthly means that are read or computed from data.normals
  years: 30 # to average, if data.normals is a series
  periods: [2000, 2020] # the last year of each; it is paired with the next year's land cover
  variables: {} # the file's own names, if they are unusual, such as {tmp: air2m}
  units: {} # those that the file lacks or leaves open, such as {pre: mm/day}

climate: # models that predict a cell's land cover from its normals
  enabled: true # false skips every stage for land cover and climate types
  models: [koppen, article] # names from climate_models
  folds: [0] # folds of 10° blocks to test on, from 0 to 4; the next fold validates
  seed: 0
  device: cpu # or auto, cuda

types: # clusterings of the climate, which are scored against Köppen's classes
  networks: [article] # whose features to cluster and compare
  counts: [12] # of types in a clustering, up to 45

classifier: # the model for `icoterra classify --model`, and the maps
  network: article # from types.networks
  layer: joint # cluster predicted cover, temperature and rain together; or one layer of the network:
  # climate (the encoder), biome (the last hidden layer) or cover (the output)
  algorithm: kmeans # or som, a self-organising map, for any layer but joint
  noise_epochs: 1 # of further training on noisy normals, which makes the types agree between datasets; 0 for none
  pet_epochs: 1 # of the network that estimates PET where it is missing

globe: # land cover from a cell's climate and its surroundings'
  grids: [fuller] # any grids; also none, which is the same model without surroundings

globe_model: # the spherical U-Nets of `globe`
  network: article # from climate.models; the U-Nets read its features
  level: 5 # level 7 is about as fine as 0.5°
  components: 24 # principal components of the features that go onto the grid
  widths: [8, 16, 24, 32] # channels at each level of a U-Net, finest first
  dilations: [2, 4] # of the block at its coarsest level; [] for none
  members: 1 # U-Nets, whose answers are averaged
  dropout: 0.3 # of a U-Net's input channels
  epochs: 5
  learning_rate: 0.006
  pointwise_share: 0.4 # the weight of `network`'s own prediction in the result

climate_models: # thresholds and widths are in °C and mm per month; rate_factor multiplies their learning rate
  koppen: {kind: koppen} # the mean land cover of each Köppen class
  trees: {kind: trees, trees: 100, leaf_size: 1, feature_share: 0.33} # extra trees on the monthly values
  article: # a network that learns thresholds of temperature and water, and convolves the months
    kind: thresholds
    temperature: {thresholds: [-18, 0, 10, 22], widths: [4], rate_factor: 30}
    water: {thresholds: [10, 40, 100], widths: [10, 20, 30], rate_factor: 200}
    tuning: null
    kernels: 32
    hidden: [256]
    dropout: 0.5
    epochs: 5 # use 20 on real data
    batch_size: 256
    learning_rate: 0.001
    schedule: step # or linear, one-cycle, cosine
    weight_decay: 0
  tuned: # the same network, from the initial thresholds, widths and rate factors that Optuna finds
    kind: thresholds
    temperature: {thresholds: [-18, 0, 10, 22], widths: [4], rate_factor: 30}
    water: {thresholds: [10, 40, 100], widths: [10, 20, 30], rate_factor: 200}
    tuning: {trials: 12, epochs: 4}
    kernels: 32
    hidden: [256]
    dropout: 0.5
    epochs: 20
    batch_size: 256
    learning_rate: 0.001
    schedule: step
    weight_decay: 0
  gru: # a recurrent network over the months, as is lstm
    kind: gru
    units: 128
    hidden: [256]
    dropout: 0.5
    epochs: 20
    batch_size: 256
    learning_rate: 0.001
    schedule: step
    weight_decay: 0
  lstm:
    kind: lstm
    units: 128
    hidden: [256]
    dropout: 0.5
    epochs: 20
    batch_size: 256
    learning_rate: 0.001
    schedule: step
    weight_decay: 0
  ensemble: # more thresholds, read by several small networks; the most accurate
    kind: ensemble
    temperature: {thresholds: [-30, -18, -8, 0, 6, 12, 18, 24, 29], widths: [5], rate_factor: 5}
    water: {thresholds: [3, 15, 40, 80, 140, 250], widths: [5, 12, 25, 40, 60, 120], rate_factor: 10}
    tuning: null
    members: 10
    input_share: 0.3 # of the thresholded monthly values that each member sees
    hidden: [128, 128]
    dropout: 0
    epochs: 40
    batch_size: 256
    learning_rate: 0.006
    schedule: linear
    weight_decay: 0.05
