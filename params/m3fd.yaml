# M3FD: registered pairs. It has no official split, so scenes are sampled with a seed.
# Replace the two paths with your downloads: docs/datasets.md lists the sources.
name: m3fd
profile: paper
out_dir: runs/m3fd
classes: [person, car]
thermal:
  path: datasets/m3fd
color:
  path: datasets/coco
