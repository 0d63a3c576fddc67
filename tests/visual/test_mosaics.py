import numpy as np
import pytest
from PIL import Image

from deeppre import UsageError
from deeppre.visual import mosaic, plot_mosaic, save_mosaic
from deeppre.visual.canvas import png, sheet

RNG = np.random.default_rng(0)


def spanning(*shape):
    images = RNG.random(shape)
    images.flat[:2] = 0, 1
    return images


def test_tiles_keep_their_order_and_their_sides():
    images = spanning(5, 3, 7)
    picture = mosaic(images.reshape(5, -1), (3, 7), columns=2)
    assert picture.shape == (3 * 4 - 1, 2 * 8 - 1, 3)
    np.testing.assert_allclose(picture[4:7, 8:, 0], images[3], atol=1e-6)
    assert (picture[8:, 8:] == 1).all() and (picture[3] == 1).all()


def test_colours_may_come_first_or_last_and_other_channels_lie_side_by_side():
    image = spanning(1, 4, 5, 3)
    np.testing.assert_allclose(mosaic(image, (4, 5, 3)), image[0], atol=1e-6)
    np.testing.assert_allclose(mosaic(image.transpose(0, 3, 1, 2), (3, 4, 5)), image[0], atol=1e-6)
    assert mosaic(image[..., :1], (4, 5, 1)).shape == (4, 5, 3)
    pair = spanning(1, 4, 5, 2)
    np.testing.assert_allclose(mosaic(pair, (4, 5, 2))[:, 5:, 0], pair[0, ..., 1], atol=1e-6)


def test_signed_tiles_have_zero_as_grey_and_a_scale_each():
    picture = mosaic([[0, 1, -2, 0], [0, 100, 0, 0], [0, 0, 0, 0]], (2, 2), columns=3, signed=True)[..., 0]
    assert picture.tolist() == [[0.5, 0.75, 1, 0.5, 1, 1, 0.5, 0.5], [0, 0.5, 1, 0.5, 0.5, 1, 0.5, 0.5]]


def test_a_shape_that_does_not_fit_is_refused():
    with pytest.raises(UsageError, match="has 6 values"):
        mosaic(np.ones((2, 6)), (2, 2))


@pytest.mark.filterwarnings("error")
def test_a_table_is_a_heat_map_whose_names_stay_text():
    figure, (ax,) = sheet(4, 4)
    plot_mosaic(RNG.normal(size=(5, 3)), (3,), ax, signed=True, names=[r"$\bad{$", "年齢", "two\nlines"])
    assert [tick.get_text() for tick in ax.get_yticklabels()] == [r"\$\bad{\$", "年齢", "two lines"]
    assert ax.images[0].get_array().shape == (3, 5) and png(figure).startswith(b"\x89PNG")


def test_a_mosaic_is_saved(tmp_path):
    save_mosaic(spanning(4, 6, 6), (6, 6), tmp_path / "m.png")
    assert np.asarray(Image.open(tmp_path / "m.png").convert("L")).std() > 30
