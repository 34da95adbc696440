import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rbi.store import filmstrip

sides = st.integers(1, 9)
frames = arrays.arrays(np.uint8, st.tuples(sides, sides, sides, st.sampled_from([1, 3])))


def as_opencv_image(strip):
    return strip.reshape(-1, *strip.shape[2:])[:, :, ::-1]


@given(frames)
def test_frames_come_back_exactly_and_opencv_reads_the_same_png(strip):
    png = filmstrip.encode(strip)
    np.testing.assert_array_equal(filmstrip.decode(png, strip.shape[1:]), strip)
    image = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(np.atleast_3d(image), as_opencv_image(strip))


@given(frames)
def test_a_png_from_another_encoder_is_read_too(strip):
    png = cv2.imencode(".png", as_opencv_image(strip))[1].tobytes()
    np.testing.assert_array_equal(filmstrip.decode(png, strip.shape[1:]), strip)


def test_no_flipped_byte_gives_wrong_frames():
    strip = np.random.default_rng(0).integers(4, size=(3, 4, 5, 1), dtype=np.uint8)
    png, refused = filmstrip.encode(strip), 0
    for at in range(len(png)):
        try:
            decoded = filmstrip.decode(png[:at] + bytes([png[at] ^ 0x10]) + png[at + 1 :], (4, 5, 1))
        except filmstrip.FilmstripError:
            refused += 1
        else:
            np.testing.assert_array_equal(decoded, strip)
    assert refused > len(png) / 2


def test_frames_of_another_size_are_refused():
    with pytest.raises(filmstrip.FilmstripError, match="does not hold 5x3 frames"):
        filmstrip.decode(filmstrip.encode(np.zeros((1, 4, 5, 1), np.uint8)), (3, 5, 1))
