# The experiment of Stump et al. as published: stylizers fitted on four thermal datasets pooled,
# then one benchmark for each dataset. Replace the paths, and run it once per dataset:
#   cmst run mlst_four_datasets
#   cmst run mlst_four_datasets --out runs/mlst/kaist --set name=kaist thermal.path=datasets/kaist classes=[person]
# In the last run, list the other three run directories under other_runs for Tables III and IV.
name: flir
profile: paper
out_dir: runs/mlst/flir
classes: [person, bicycle, car, dog] # CAMEL has the same; DSIAC: [person, car]; KAIST: [person]
thermal:
  path: datasets/flir
color:
  path: datasets/coco
synthetic_per_batch: 1
methods:
  [none, identity, gray, gray_inverted, thermaldet, wct2, cyclegan, cycada, cycada_supervised, mlst,
   mlst_supervised, thermalgan, infragan, aug, mlst_aug, mlst_style_aug]
fit_on:
  wct2: &all_four [datasets/flir, datasets/dsiac, datasets/camel, datasets/kaist]
  cyclegan: *all_four
  cycada: *all_four
  cycada_supervised: *all_four
  mlst: *all_four
  mlst_supervised: *all_four
  mlst_aug: *all_four
  mlst_style_aug: *all_four
  thermalgan: [datasets/thermalworld]
  infragan: [datasets/flir_aligned, datasets/camel, datasets/kaist]
# The paper's unpaired GANs train on COCO only, without the paired color images.
cyclegan: {source: color}
cycada: {source: color}
