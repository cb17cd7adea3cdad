"""Fields on grids and meshes, a module per format."""
