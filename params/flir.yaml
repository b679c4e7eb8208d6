# FLIR ADAS v1, with MLST's four classes. The aligned edition is read too.
# Replace the two paths with your downloads: docs/datasets.md lists the sources.
name: flir
profile: paper
out_dir: runs/flir
classes: [person, bicycle, car, dog]
thermal:
  path: datasets/flir
  bit_depth: 8 # 16 reads the raw TIFF frames
color:
  path: datasets/coco
