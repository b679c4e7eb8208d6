# DSIAC ATR, with MLST's filters: people and civilian vehicles, split 80/20 by video.
# Replace the two paths with your downloads: docs/datasets.md lists the sources.
name: dsiac
profile: paper
out_dir: runs/dsiac
classes: [person, car]
thermal:
  path: datasets/dsiac
  max_range: 3500 # meters
  frame_step: 10
  test_share: 0.2
color:
  path: datasets/coco
