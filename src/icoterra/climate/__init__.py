"""Climate classification: normals, land-cover models, learned climate types and the Köppen rules."""
