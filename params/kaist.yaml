# KAIST multispectral pedestrians, also scored by log-average miss rate.
# Replace the two paths with your downloads: docs/datasets.md lists the sources.
name: kaist
profile: paper
out_dir: runs/kaist
classes: [person]
thermal:
  path: datasets/kaist
color:
  path: datasets/coco
