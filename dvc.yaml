# A stage sees only the parameters that it declares here. Its file in build/fingerprints stands for the code that it
# runs. Its checkpoints and MLflow runs are keyed by a hash of those parameters and of its deps.
plots:
  - build/summary/grids.csv: {template: bar_horizontal, x: test_error, y: model, title: Test error}
  - build/summary/climate.csv: {template: bar_horizontal, x: block_loss, y: model, title: Loss on held-out blocks}

stages:
  fingerprints: # of the installed icoterra and of your own files, which DVC cannot watch itself
    cmd: icoterra stage fingerprints
    always_changed: true
    outs:
      - build/fingerprints: {cache: false}

  images:
    cmd: icoterra stage images
    params: [data.images, images]
    deps: [build/fingerprints/images.json, "${data.images}"]
    outs: [build/images]

  pretrained:
    cmd: icoterra stage pretrained
    params: [data.pretrained]
    deps: [build/fingerprints/pretrained.json, "${data.pretrained}"]
    outs: [build/pretrained]

  split:
    cmd: icoterra stage split
    params: [split]
    deps: [build/fingerprints/split.json, build/images]
    outs: [build/split.csv]

  check_images:
    cmd: icoterra stage check_images
    deps: [build/fingerprints/check_images.json, build/images, build/split.csv]
    outs: [build/checks/images]

  normals:
    cmd: icoterra stage normals
    params: [data.normals, normals]
    deps: [build/fingerprints/normals.json, "${data.normals}"]
    outs: [build/normals]

  land_cover:
    cmd: icoterra stage land_cover
    params: [data.land_cover, normals.periods]
    deps: [build/fingerprints/land_cover.json, "${data.land_cover}", build/normals]
    outs: [build/land_cover]

  check_climate:
    cmd: icoterra stage check_climate
    deps: [build/fingerprints/check_climate.json, build/normals, build/land_cover]
    outs: [build/checks/climate]

  grid:
    foreach: ${projections}
    do:
      cmd: icoterra stage grid ${item}
      params: [grid, optimised]
      deps: [build/fingerprints/grid.json, "${optimised.weights}"]
      outs: ["build/grid/${item}"]

  check_grids:
    cmd: icoterra stage check_grids
    params: [projections]
    deps: [build/fingerprints/check_grids.json, build/grid]
    outs: [build/checks/grids]

  prepare: # checks an experiment's data, and gives each of the next three stages a file of its own settings
    foreach: ${experiments}
    do:
      cmd: icoterra stage prepare ${item}
      params: ["experiment_settings.${item}", projections, grid, optimised, split, train, sweep, forest]
      deps:
        - build/fingerprints/prepare-${item}.json
        - ${optimised.weights}
        - build/grid
        - build/images
        - build/pretrained
        - build/split.csv
        - build/checks/images/passed
        - build/checks/grids/passed
      outs: ["build/experiments/${item}"]

  train:
    matrix:
      grid: ${projections}
      experiment: ${experiments}
    cmd: icoterra stage train ${item.grid} ${item.experiment}
    deps:
      - build/fingerprints/train-${item.experiment}.json
      - build/experiments/${item.experiment}/train.json
      - build/experiments/${item.experiment}/${item.grid}.json
    outs: ["build/train/${item.grid}-${item.experiment}"]

  sweep: # tests the networks, and maps their score over the sphere
    matrix:
      grid: ${projections}
      experiment: ${experiments}
    cmd: icoterra stage sweep ${item.grid} ${item.experiment}
    deps:
      - build/fingerprints/sweep-${item.experiment}.json
      - build/experiments/${item.experiment}/train.json
      - build/experiments/${item.experiment}/sweep.json
      - build/experiments/${item.experiment}/${item.grid}.json
      - build/train/${item.grid}-${item.experiment}
    outs: ["build/sweep/${item.grid}-${item.experiment}"]

  check_sweeps:
    cmd: icoterra stage check_sweeps
    params: [projections, experiments]
    deps: [build/fingerprints/check_sweeps.json, build/sweep]
    outs: [build/checks/sweeps]

  forest:
    matrix:
      grid: ${projections}
      experiment: ${experiments}
    cmd: icoterra stage forest ${item.grid} ${item.experiment}
    deps:
      - build/fingerprints/forest.json
      - build/experiments/${item.experiment}/forest.json
      - build/experiments/${item.experiment}/${item.grid}.json
      - build/sweep/${item.grid}-${item.experiment}/viewpoints.csv
      - build/checks/sweeps/passed
    outs: ["build/forest/${item.grid}-${item.experiment}"]

  climate:
    foreach: ${climate.models}
    do:
      cmd: icoterra stage climate ${item}
      params: [climate.folds, climate.seed, climate.device, "climate_models.${item}"]
      deps: ["build/fingerprints/climate-${item}.json", build/normals, build/land_cover, build/checks/climate/passed]
      outs: ["build/climate/${item}"]

  types:
    foreach: ${types.networks}
    do:
      cmd: icoterra stage types ${item}
      params: [climate.folds, climate.seed, types.counts]
      deps: [build/fingerprints/types.json, "build/climate/${item}", build/normals, build/land_cover]
      outs: ["build/types/${item}.csv"]

  classifier:
    cmd: icoterra stage classifier
    params: [classifier, climate.folds, climate.seed, climate.device, types.counts]
    deps:
      - build/fingerprints/classifier.json
      - build/climate/${classifier.network}
      - build/types/${classifier.network}.csv
      - build/normals
      - build/land_cover
    outs: [build/classifier]

  globe:
    foreach: ${globe.grids}
    do:
      cmd: icoterra stage globe ${item}
      params: [globe_model, climate.folds, climate.seed, climate.device, grid.orientation, optimised]
      deps:
        - build/fingerprints/globe.json
        - ${optimised.weights}
        - build/climate/${globe_model.network}
        - build/normals
        - build/land_cover
      outs: ["build/globe/${item}"]

  summary:
    cmd: icoterra stage summary
    params: [projections, experiments, climate.enabled, climate.models, climate.folds, globe]
    deps:
      - build/fingerprints/summary.json
      - build/grid
      - build/experiments
      - build/train
      - build/sweep
      - build/forest
      - build/normals
      - build/land_cover
      - build/climate
      - build/classifier
      - build/globe
    outs: [build/comparison.json, build/summary]
    metrics: [build/metrics.json]

  report:
    cmd: icoterra stage report
    params: [data, projections, experiments, experiment_settings, images, split, grid, optimised, train, sweep, forest,
             normals, climate, types, classifier, globe, globe_model, climate_models]
    deps:
      - build/fingerprints/report.json
      - build/checks
      - build/images
      - build/pretrained
      - build/grid
      - build/experiments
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
    outs: [build/report]

  track:
    cmd: icoterra stage track
    params: [projections, experiments, climate.enabled, climate.models, globe]
    deps:
      - build/fingerprints/track.json
      - build/experiments
      - build/train
      - build/sweep
      - build/forest
      - build/summary
      - build/comparison.json
      - build/metrics.json
      - build/report
    outs: # as it is never cached, a fresh clone runs this stage and gets its MLflow runs
      - build/tracked.json: {cache: false, persist: true}
