# A small but real study on generated scenes, in minutes on two cores.
profile: demo
methods: [none, gray_inverted, mlst_supervised, contrastive_gan, mlst_object]
also_fit: [mlst, mlst_aug]
real_frames: [1, 4]
seeds: [0, 1]
