import json

import cv2
import numpy as np
import pytest
import torch

from cmst_utils.common.files import compute_file_digest
from cmst_utils.data.generated.scenes import CLASSES, generate_scene
from cmst_utils.data.pixels.io import write_image
from cmst_utils.jobs.pool import Pool
from cmst_utils.jobs.worker import JobPayload, WorkerResources, execute_job
from cmst_utils.params.load import load_params
from cmst_utils.structures.frames import Frame, FrameSet, ImageFile
from cmst_utils.study.study import Study

torch.set_num_threads(1)
cv2.setNumThreads(1)


@pytest.fixture
def save_frames(tmp_path):
    """Write images, and return a frame set in which every frame has `boxes` and `labels`."""

    def save_images(name, images, boxes=(), labels=()):
        frames = []
        for index, image in enumerate(images):
            path = tmp_path / name / f"{index}.png"
            write_image(path, image)
            box_array = np.float32(boxes).reshape(-1, 4)
            file = ImageFile(path, compute_file_digest(path))
            frames.append(Frame(file, image.shape[1], image.shape[0], box_array, np.int64(labels)))
        return FrameSet(tuple(frames), CLASSES)

    return save_images


@pytest.fixture
def write_scene_dataset():
    """Write generated scenes as a COCO-style dataset, with a seed for each split."""

    def write_dataset(directory, domain="thermal", paired=False, count=8, **seeds):
        for split, seed in seeds.items():
            rng = np.random.default_rng(seed)
            images = []
            annotations = []
            for index in range(count):
                scene = generate_scene(rng, 96, 80)
                name = f"{split}_{index}.png"
                write_image(directory / "images" / name, getattr(scene, domain))
                entry = {"id": index, "file_name": f"images/{name}", "width": 96, "height": 80}
                if paired:
                    write_image(directory / "visible" / name, scene.color)
                    entry["visible_file"] = f"visible/{name}"
                images.append(entry)
                for (x1, y1, x2, y2), label in zip(scene.boxes.tolist(), scene.labels, strict=True):
                    box = {"category_id": int(label), "bbox": [x1, y1, x2 - x1, y2 - y1]}
                    annotations.append({"id": len(annotations), "image_id": index, **box})
            categories = [{"id": index, "name": name} for index, name in enumerate(CLASSES)]
            content = {"images": images, "annotations": annotations, "categories": categories}
            (directory / f"{split}.json").write_text(json.dumps(content))
        return directory

    return write_dataset


@pytest.fixture
def open_study(tmp_path, monkeypatch):
    """Open a smoke study whose jobs run in this process, to avoid worker startup time."""

    def run_in_process(pool, jobs):
        for job in filter(None, jobs):
            if not job.is_finished:
                run_in_process(pool, job.dependencies)
                execute_job(JobPayload.from_job(job), WorkerResources())

    def create_study(directory_name="run", **values):
        defaults = {"out_dir": tmp_path / directory_name, "device": "cpu", "detector": {"steps": 2}}
        return Study(load_params("smoke", [defaults, values]))

    monkeypatch.setattr(Pool, "run", run_in_process)
    return create_study


@pytest.fixture
def save_tiny_transformer(tmp_path):
    """Save a randomly initialized transformers detector, and return its directory."""

    def save_model(model_type="detr", class_names=("dog", "person", "kite", "car")):
        import transformers

        backbone = transformers.ResNetConfig(
            embedding_size=16,
            hidden_sizes=[16, 32],
            depths=[1, 1],
            layer_type="basic",
            out_features=["stage2"],
        )
        config = transformers.AutoConfig.for_model(
            model_type,
            backbone_config=backbone,
            d_model=32,
            num_queries=8,
            encoder_layers=1,
            decoder_layers=2,
            encoder_attention_heads=2,
            decoder_attention_heads=2,
            encoder_ffn_dim=64,
            decoder_ffn_dim=64,
            init_std=0.1,
            id2label=dict(enumerate(class_names)),
        )
        torch.manual_seed(0)
        model = transformers.AutoModelForObjectDetection.from_config(config)
        torch.nn.init.normal_(model.model.query_position_embeddings.weight)  # distinct queries
        model.save_pretrained(tmp_path / model_type)
        return tmp_path / model_type

    return save_model
