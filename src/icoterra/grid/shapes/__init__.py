"""Cell shapes. Each defines how its cells lie on the faces of a tiling, and how they are numbered."""
