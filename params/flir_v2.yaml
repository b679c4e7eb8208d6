# FLIR ADAS v2. Dogs are excluded: it has four in training and none in validation.
# Replace the two paths with your downloads: docs/datasets.md lists the sources.
name: flir_v2
profile: paper
out_dir: runs/flir_v2
classes: [person, bicycle, car]
thermal:
  path: datasets/flir_v2
  bit_depth: 8 # 16 reads the raw TIFF frames
color:
  path: datasets/coco
