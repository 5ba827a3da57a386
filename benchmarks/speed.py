"""Time every feature against its baseline, and record the results.

    python benchmarks/speed.py [network] [precision] [peers] [cdo] [library] [commands] [functions] [fields]
                               [streaming] [memory] [demo]

With no argument it runs them all, in about 20 minutes. Keep the machine otherwise idle.
"""

import sys
from importlib import import_module

from results import record_section

# Each benchmark is the module `speed_<name>`, whose `run_benchmark` returns the section's metrics and text.
SECTION_TITLES = {
    "network": "Speed: the spherical network",
    "precision": "Networks: accuracy in bfloat16",
    "peers": "Speed: beside healpy and a flat convolution",
    "cdo": "Speed: regridding beside CDO",
    "library": "Speed: grids and climate training",
    "commands": "Speed: the commands",
    "functions": "Speed: the Python functions",
    "fields": "Speed: the globe model and many images",
    "streaming": "Speed: full-size source files",
    "memory": "Speed: memory on large files",
    "demo": "Speed: the demo",
    "overhead": "Speed: what the pipeline adds",
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(SECTION_TITLES):
        sys.exit(__doc__)
    for name in sys.argv[1:] or SECTION_TITLES:
        metrics, text = import_module(f"speed_{name}").run_benchmark()
        record_section(SECTION_TITLES[name], f"python benchmarks/speed.py {name}", metrics, text)
