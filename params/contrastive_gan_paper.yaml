# The experiment of Suárez and Sappa: GANs trained on M3FD's frames without their pairing, each on
# its published schedule, and scored on M3FD and on another camera. Replace the paths.
name: m3fd
profile: paper
out_dir: runs/contrastive_gan_paper
thermal:
  path: datasets/m3fd
methods: [cyclegan, cut, fastcut, contrastive_gan]
cameras:
  flir: datasets/flir_aligned
cyclegan: {epochs: 200}
cut: {epochs: 400}
fastcut: {epochs: 200}
contrastive_gan: {epochs: 400}
