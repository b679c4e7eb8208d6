import numpy as np
import pytest
from scipy.stats import wasserstein_distance
from sklearn.metrics.pairwise import polynomial_kernel

from cmst_utils.common.similarity import compute_psnr, compute_ssim
from cmst_utils.data.generated.scenes import generate_scene
from cmst_utils.data.sampling import to_tensor
from cmst_utils.evaluation.contrast import compute_object_contrasts
from cmst_utils.evaluation.distances import compute_histogram_distance, compute_kernel_distance
from cmst_utils.structures.frames import Frame
from cmst_utils.stylizers.intensity import compute_histogram


@pytest.fixture(params=range(3))
def image_pair(request):
    scene = generate_scene(np.random.default_rng(request.param), 96, 80)
    return scene.color.max(2), scene.thermal


def test_psnr_and_ssim_match_scikit_image(image_pair):
    reference = pytest.importorskip("skimage.metrics")
    tensors = [to_tensor([image]) for image in image_pair]
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    expected = reference.structural_similarity(*image_pair, data_range=255, **options)
    assert compute_ssim(*tensors).item() == pytest.approx(expected, abs=1e-4)
    expected_psnr = reference.peak_signal_noise_ratio(*image_pair)
    assert compute_psnr(*tensors).item() == pytest.approx(expected_psnr, abs=1e-4)


def test_histogram_distance_matches_scipy(image_pair):
    expected = wasserstein_distance(*(image.ravel() for image in image_pair))
    assert compute_histogram_distance(*map(compute_histogram, image_pair)) == pytest.approx(
        expected
    )


def test_kernel_distance_matches_scikit_learn_and_is_unbiased():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, 6))
    y = rng.normal(0.5, size=(30, 6))
    within = [polynomial_kernel(z)[np.triu_indices(len(z), 1)].mean() for z in (x, y)]
    assert compute_kernel_distance(x, y) == pytest.approx(
        sum(within) - 2 * polynomial_kernel(x, y).mean()
    )
    null_distances = [compute_kernel_distance(*rng.normal(size=(2, 10, 6))) for _ in range(500)]
    assert abs(np.mean(null_distances)) < 3 * np.std(null_distances) / np.sqrt(500)


def test_contrast_excludes_other_objects_from_surroundings():
    image = np.full((40, 40), 50, np.uint8)
    image[10:20, 10:20] = 200
    image[10:20, 20:30] = 10
    frame = Frame(None, 80, 80, np.float32([[20, 20, 40, 40], [40, 20, 60, 40]]), np.array([0, 1]))
    assert compute_object_contrasts(image, frame) == [(0, 150), (1, -40)]
