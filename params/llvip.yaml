# LLVIP: registered pairs of pedestrians, mostly at night.
# Replace the two paths with your downloads: docs/datasets.md lists the sources.
name: llvip
profile: paper
out_dir: runs/llvip
classes: [person]
thermal:
  path: datasets/llvip
color:
  path: datasets/coco
