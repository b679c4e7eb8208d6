# MSRS: street scenes by day and night, with registered color images.
# Replace the two paths with your downloads: docs/datasets.md lists the sources.
name: msrs
profile: cpu
out_dir: runs/msrs
classes: [person, car]
thermal:
  path: datasets/msrs
  # download: msrs # downloads it if the directory is missing or empty
color:
  path: datasets/coco
  # download: coco # about 20 GB
