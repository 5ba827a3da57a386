# A stage sees only the parameters that it declares here, and its checkpoints and MLflow runs
# are keyed by a hash of those and of its deps.
vars:
  - code: src/icoterra

plots:
  - build/summary/grids.csv: {template: bar_horizontal, x: test_accuracy, y: model, title: Test accuracy}
  - build/summary/climate.csv: {template: bar_horizontal, x: block_loss, y: model, title: Loss on held-out blocks}

stages:
  images:
    cmd: icoterra stage images
    params: [data.images, images]
    deps:
      - ${data.images}
      - ${code}/pipeline/stages/images.py
      - ${code}/pipeline/sources.py
      - ${code}/study/images.py
    outs: [build/images]

  pretrained:
    cmd: icoterra stage pretrained
    params: [data.pretrained]
    deps:
      - ${data.pretrained}
      - ${code}/pipeline/stages/pretrained.py
      - ${code}/pipeline/sources.py
    outs: [build/pretrained]

  split:
    cmd: icoterra stage split
    params: [split]
    deps:
      - build/images/images.npz
      - ${code}/pipeline/stages/split.py
      - ${code}/study/duplicates.py
      - ${code}/study/images.py
      - ${code}/study/splits.py
    outs: [build/split.csv]

  check_images:
    cmd: icoterra stage check_images
    deps:
      - build/images/images.npz
      - build/split.csv
      - ${code}/pipeline/stages/check_images.py
      - ${code}/pipeline/expectations.py
      - ${code}/study/images.py
    outs: [build/checks/images]

  normals:
    cmd: icoterra stage normals
    params: [data.normals, normals]
    deps:
      - ${data.normals}
      - ${code}/pipeline/stages/normals.py
      - ${code}/pipeline/sources.py
      - ${code}/climate/classes.py
      - ${code}/climate/land_cover.py
      - ${code}/climate/normals.py
      - ${code}/climate/planet.py
      - ${code}/climate/units.py
      - ${code}/grid/sphere.py
      - ${code}/fields/lattice.py
    outs: [build/normals]

  land_cover:
    cmd: icoterra stage land_cover
    params: [data.land_cover]
    deps:
      - ${data.land_cover}
      - build/normals
      - ${code}/pipeline/stages/land_cover.py
      - ${code}/pipeline/sources.py
      - ${code}/climate/classes.py
      - ${code}/climate/land_cover.py
      - ${code}/climate/normals.py
      - ${code}/climate/planet.py
      - ${code}/climate/units.py
      - ${code}/grid/sphere.py
      - ${code}/fields/lattice.py
    outs: [build/land_cover]

  check_climate:
    cmd: icoterra stage check_climate
    deps:
      - build/normals
      - build/land_cover
      - ${code}/pipeline/stages/check_climate.py
      - ${code}/pipeline/climate_data.py
      - ${code}/pipeline/expectations.py
      - ${code}/climate/classes.py
      - ${code}/climate/normals.py
      - ${code}/climate/samples.py
      - ${code}/climate/units.py
      - ${code}/grid/sphere.py
      - ${code}/fields/lattice.py
    outs: [build/checks/climate]

  grid:
    foreach: ${projections}
    do:
      cmd: icoterra stage grid ${item}
      params: [grid, optimised]
      deps:
        - ${optimised.weights}
        - ${code}/pipeline/stages/grid.py
        - ${code}/pipeline/grids.py
        - ${code}/grid
      outs:
        - build/grid/${item}

  check_grids:
    cmd: icoterra stage check_grids
    params: [projections]
    deps:
      - build/grid
      - ${code}/pipeline/stages/check_grids.py
      - ${code}/pipeline/expectations.py
      - ${code}/grid/sphere.py
    outs: [build/checks/grids]

  train:
    foreach: ${projections}
    do:
      cmd: icoterra stage train ${item}
      params: [split, grid, train]
      deps:
        - build/grid/${item}/grid.json
        - build/images
        - build/pretrained
        - build/split.csv
        - build/checks/images/passed
        - build/checks/grids/passed
        - ${code}/pipeline/stages/train.py
        - ${code}/pipeline/grids.py
        - ${code}/study/augmentation.py
        - ${code}/study/images.py
        - ${code}/study/scoring.py
        - ${code}/study/training.py
        - ${code}/nn
        - ${code}/grid
        - ${code}/storage.py
      outs:
        - build/train/${item}

  sweep:
    foreach: ${projections}
    do:
      cmd: icoterra stage sweep ${item}
      params: [grid.fov, sweep, train.device, train.precision]
      deps:
        - build/train/${item}
        - build/images/images.npz
        - build/split.csv
        - ${code}/pipeline/stages/sweep.py
        - ${code}/study/augmentation.py
        - ${code}/study/images.py
        - ${code}/study/scoring.py
        - ${code}/study/sweep.py
        - ${code}/study/training.py
        - ${code}/nn
        - ${code}/grid
        - ${code}/storage.py
      outs:
        - build/sweep/${item}

  train_rolled:
    foreach: ${roll_experiment}
    do:
      cmd: icoterra stage train_rolled ${item}
      params: [split, grid, train]
      deps:
        - build/grid/${item}/grid.json
        - build/images
        - build/pretrained
        - build/split.csv
        - build/checks/images/passed
        - build/checks/grids/passed
        - ${code}/pipeline/stages/train_rolled.py
        - ${code}/pipeline/grids.py
        - ${code}/pipeline/stages/train.py
        - ${code}/study/augmentation.py
        - ${code}/study/images.py
        - ${code}/study/scoring.py
        - ${code}/study/training.py
        - ${code}/nn
        - ${code}/grid
        - ${code}/storage.py
      outs:
        - build/train/${item}-rolled

  sweep_rolled:
    foreach: ${roll_experiment}
    do:
      cmd: icoterra stage sweep_rolled ${item}
      params: [grid.fov, sweep, train.device, train.precision]
      deps:
        - build/train/${item}-rolled
        - build/images/images.npz
        - build/split.csv
        - ${code}/pipeline/stages/sweep_rolled.py
        - ${code}/pipeline/stages/sweep.py
        - ${code}/study/augmentation.py
        - ${code}/study/images.py
        - ${code}/study/scoring.py
        - ${code}/study/sweep.py
        - ${code}/study/training.py
        - ${code}/nn
        - ${code}/grid
        - ${code}/storage.py
      outs:
        - build/sweep/${item}-rolled

  check_sweeps:
    cmd: icoterra stage check_sweeps
    params: [projections, roll_experiment]
    deps:
      - build/sweep
      - ${code}/pipeline/stages/check_sweeps.py
      - ${code}/pipeline/expectations.py
    outs: [build/checks/sweeps]

  forest:
    foreach: ${projections}
    do:
      cmd: icoterra stage forest ${item}
      params: [forest, grid.fov, train.blocks]
      deps:
        - build/grid/${item}
        - build/sweep/${item}/viewpoints.csv
        - build/checks/sweeps/passed
        - ${code}/pipeline/stages/forest.py
        - ${code}/pipeline/forest_search.py
        - ${code}/pipeline/grids.py
        - ${code}/pipeline/tuning.py
        - ${code}/study/analysis.py
        - ${code}/study/context.py
        - ${code}/study/correlation.py
        - ${code}/study/forest.py
        - ${code}/study/holdout.py
        - ${code}/study/verdict.py
        - ${code}/study/weights.py
        - ${code}/grid
        - ${code}/tables.py
      outs:
        - build/forest/${item}

  climate:
    foreach: ${climate.models}
    do:
      cmd: icoterra stage climate ${item}
      params: [climate.folds, climate.seed, "climate_models.${item}"]
      deps:
        - build/normals
        - build/land_cover
        - build/checks/climate/passed
        - ${code}/pipeline/stages/climate.py
        - ${code}/pipeline/climate_data.py
        - ${code}/pipeline/climate_search.py
        - ${code}/pipeline/tuning.py
        - ${code}/climate/baselines.py
        - ${code}/climate/classes.py
        - ${code}/climate/members.py
        - ${code}/climate/networks.py
        - ${code}/climate/normals.py
        - ${code}/climate/rules.py
        - ${code}/climate/samples.py
        - ${code}/climate/scores.py
        - ${code}/climate/seasons.py
        - ${code}/climate/training.py
        - ${code}/climate/units.py
        - ${code}/grid/sphere.py
        - ${code}/fields/lattice.py
        - ${code}/storage.py
      outs:
        - build/climate/${item}

  types:
    foreach: ${types.networks}
    do:
      cmd: icoterra stage types ${item}
      params: [climate.folds, climate.seed, types.counts]
      deps:
        - build/climate/${item}
        - build/normals
        - build/land_cover
        - ${code}/pipeline/stages/types.py
        - ${code}/pipeline/climate_data.py
        - ${code}/climate/classes.py
        - ${code}/climate/clustering.py
        - ${code}/climate/comparison.py
        - ${code}/climate/members.py
        - ${code}/climate/networks.py
        - ${code}/climate/normals.py
        - ${code}/climate/rules.py
        - ${code}/climate/samples.py
        - ${code}/climate/scores.py
        - ${code}/climate/seasons.py
        - ${code}/climate/units.py
        - ${code}/grid/sphere.py
        - ${code}/fields/lattice.py
        - ${code}/storage.py
      outs:
        - build/types/${item}.csv

  classifier:
    cmd: icoterra stage classifier
    params: [classifier, climate.folds, climate.seed, types.counts]
    deps:
      - build/climate/${classifier.network}
      - build/types/${classifier.network}.csv
      - build/normals
      - build/land_cover
      - ${code}/pipeline/stages/classifier.py
      - ${code}/pipeline/climate_data.py
      - ${code}/climate/classes.py
      - ${code}/climate/classification.py
      - ${code}/climate/classifier.py
      - ${code}/climate/clustering.py
      - ${code}/climate/comparison.py
      - ${code}/climate/members.py
      - ${code}/climate/networks.py
      - ${code}/climate/normals.py
      - ${code}/climate/pet.py
      - ${code}/climate/rules.py
      - ${code}/climate/samples.py
      - ${code}/climate/scores.py
      - ${code}/climate/seasons.py
      - ${code}/climate/stations.py
      - ${code}/climate/types.py
      - ${code}/climate/units.py
      - ${code}/grid/sphere.py
      - ${code}/fields/lattice.py
      - ${code}/storage.py
      - ${code}/tables.py
    outs: [build/classifier]

  globe:
    foreach: ${globe.grids}
    do:
      cmd: icoterra stage globe ${item}
      params: [globe_model, climate.folds, climate.seed, grid.orientation, optimised]
      deps:
        - ${optimised.weights}
        - build/climate/${globe_model.network}
        - build/normals
        - build/land_cover
        - ${code}/pipeline/stages/globe.py
        - ${code}/pipeline/climate_data.py
        - ${code}/pipeline/grids.py
        - ${code}/globe/comparison.py
        - ${code}/globe/land.py
        - ${code}/globe/latlon.py
        - ${code}/globe/network.py
        - ${code}/globe/training.py
        - ${code}/climate/classes.py
        - ${code}/climate/members.py
        - ${code}/climate/networks.py
        - ${code}/climate/normals.py
        - ${code}/climate/rules.py
        - ${code}/climate/samples.py
        - ${code}/climate/scores.py
        - ${code}/climate/seasons.py
        - ${code}/climate/training.py
        - ${code}/climate/units.py
        - ${code}/nn
        - ${code}/grid
        - ${code}/fields/lattice.py
        - ${code}/fields/overlap.py
        - ${code}/storage.py
      outs:
        - build/globe/${item}

  summary:
    cmd: icoterra stage summary
    params: [projections, roll_experiment, climate.models, climate.folds, globe]
    deps:
      - build/split.csv
      - build/grid
      - build/globe
      - build/train
      - build/sweep
      - build/forest
      - build/normals
      - build/land_cover
      - build/climate
      - build/classifier
      - ${code}/pipeline/stages/summary.py
      - ${code}/pipeline/climate_data.py
      - ${code}/study/comparison.py
      - ${code}/study/sweep.py
      - ${code}/globe/comparison.py
      - ${code}/climate/normals.py
      - ${code}/climate/samples.py
      - ${code}/climate/units.py
      - ${code}/grid
      - ${code}/fields/lattice.py
      - ${code}/tables.py
    outs: [build/comparison.json, build/summary]
    metrics: [build/metrics.json]

  report:
    cmd: icoterra stage report
    params: [data, projections, roll_experiment, images, split, grid, optimised, train, sweep, forest,
             normals, climate, types, classifier, globe, globe_model, climate_models]
    deps:
      - build/checks
      - build/images/source.json
      - build/pretrained/source.json
      - build/grid
      - build/train
      - build/sweep
      - build/forest
      - build/normals
      - build/land_cover
      - build/climate
      - build/types
      - build/classifier
      - build/comparison.json
      - build/summary
      - build/metrics.json
      - ${code}/pipeline/stages/report.py
      - ${code}/pipeline/climate_data.py
      - ${code}/pipeline/grids.py
      - ${code}/report
      - ${code}/study/analysis.py
      - ${code}/study/comparison.py
      - ${code}/study/correlation.py
      - ${code}/study/sweep.py
      - ${code}/globe/comparison.py
      - ${code}/climate/classes.py
      - ${code}/climate/clustering.py
      - ${code}/climate/comparison.py
      - ${code}/climate/members.py
      - ${code}/climate/networks.py
      - ${code}/climate/normals.py
      - ${code}/climate/rules.py
      - ${code}/climate/samples.py
      - ${code}/climate/scores.py
      - ${code}/climate/seasons.py
      - ${code}/climate/types.py
      - ${code}/climate/units.py
      - ${code}/grid
      - ${code}/fields/lattice.py
      - ${code}/storage.py
      - ${code}/tables.py
    outs: [build/report]

  track:
    cmd: icoterra stage track
    params: [projections, roll_experiment, climate.models, globe]
    deps:
      - build/report
      - build/metrics.json
      - ${code}/pipeline/stages/track.py
    outs: # as it is never cached, a fresh clone runs this stage and gets its MLflow runs
      - build/tracked.json: {cache: false, persist: true}
