name: repro

on:
  push:
    branches: [main]
    paths: [params.yaml, dvc.yaml, data/**, src/**, pyproject.toml, constraints.txt, .github/workflows/repro.yml]
  pull_request:
    paths: [params.yaml, dvc.yaml, data/**, src/**, pyproject.toml, constraints.txt, .github/workflows/repro.yml]

permissions:
  contents: read

jobs:
  repro:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # spares the runner CUDA's gigabytes
      BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Keep DVC's cache, from which it restores every stage whose inputs it has seen
        uses: actions/cache@v6
        with:
          path: .dvc/cache
          key: dvc-${{ hashFiles('constraints.txt') }}-${{ github.run_id }}
          restore-keys: dvc-${{ hashFiles('constraints.txt') }}-
      # Git holds only the hash of the metrics, and from another processor, so the baseline is reproduced here.
      # Each side installs its own dependencies, so that the summary shows the effect of changing them.
      - name: Reproduce the base
        continue-on-error: true
        run: |
          git checkout --quiet --detach "$BASE"
          python -m pip install --quiet -c constraints.txt -e .
          dvc repro summary
          git -c user.name=icoterra -c user.email= commit --quiet --all --allow-empty --message Baseline
          git tag baseline
      - name: Reproduce the change
        run: |
          git checkout --quiet --force "$GITHUB_SHA"
          python -m pip install --quiet -c constraints.txt -e .
          dvc repro
      - name: Summarise
        run: |
          if git rev-parse --quiet --verify baseline; then
            {
              echo "## Parameters"
              dvc params diff baseline --md
              echo "## Metrics"
              dvc metrics diff baseline --md
            } >>"$GITHUB_STEP_SUMMARY"
          else
            echo "The base could not be reproduced, so there is nothing to compare with." >>"$GITHUB_STEP_SUMMARY"
          fi
      - uses: actions/upload-artifact@v7
        with:
          name: report
          path: build/report
          if-no-files-found: error
