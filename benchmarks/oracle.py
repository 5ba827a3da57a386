"""The grid study's Algorithm A.1, which is the tests' oracle and the benchmarks' baseline."""

import runpy

from results import ROOT

build_reference_network = runpy.run_path(str(ROOT / "tests/nn/reference.py"))["build_reference_network"]
