profile: smoke
out_dir: run
thermal: {path: thermal}
color: {path: color}
methods: [mlst_object]
workers: 1
detector: {backbone: test_efficientnet.r160_in1k, width: 8, steps: 150, frame_size: 96, learning_rate: 0.01, precision: float32}
