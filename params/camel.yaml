# CAMEL videos, with MLST's four classes.
# Replace the two paths with your downloads: docs/datasets.md lists the sources.
name: camel
profile: paper
out_dir: runs/camel
classes: [person, bicycle, car, dog]
thermal:
  path: datasets/camel
  test_sequences: [] # such as [Seq3, Seq9]; if empty, whole videos are sampled with a seed
  test_share: 0.25
color:
  path: datasets/coco
