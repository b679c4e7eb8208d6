# HIT-UAV: small objects, seen from a drone.
# Replace the two paths with your downloads: docs/datasets.md lists the sources.
name: hit_uav
profile: cpu
out_dir: runs/hit_uav
classes: [person, car]
thermal:
  path: datasets/hit_uav
  # download: hit_uav # downloads it if the directory is missing or empty
color:
  path: datasets/coco
  # download: coco # about 20 GB
